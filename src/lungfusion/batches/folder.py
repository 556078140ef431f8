"""A folder of results: three tables, a folder of reports for each scan, and the receipts from which both follow.

A receipt is `.pending` while its reports come or go. The tables list only the others, and the next run clears
what is pending.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from lungfusion.batches.receipt import Origin, Receipt
from lungfusion.errors import InputError
from lungfusion.files import atomic, clear_leftovers, hash_values, read_json, read_versioned, write_json
from lungfusion.findings.reading import FINDING_TYPES, SCORE_COLUMNS
from lungfusion.findings.record import RECORD_COLUMNS, Record
from lungfusion.reports.files import REPORT_FILES
from lungfusion.tables import read_table, table_bytes

RESULTS_FORMAT = 1
STATE = ".lungfusion"
TABLES = {"scores": SCORE_COLUMNS, "findings": list(FINDING_TYPES), "scans": RECORD_COLUMNS}
SERIESUID = SCORE_COLUMNS.index("seriesuid")  # findings begin with the same columns
RECEIPTS_AT_ONCE = 100
Rows = dict[str, list[list[Any]]]
"""One input's rows of `scores` and of `findings`."""


class ResultsFolder:
    def __init__(self, path: Path) -> None:
        """It is this run's alone until `close`."""
        if path.is_file():
            raise InputError(f"{path}: is a file; name a folder for the output")
        self.path, self.state = path, path / STATE
        self._receipts, self._marker = self.state / "receipts", self.state / "results.json"
        self._receipts.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.state / "lock", timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"{path}: another run is writing to it; wait for that, or name another folder") from None

    def close(self) -> None:
        self._lock.release()

    def receipts(self) -> list[Receipt]:
        for folder in (self.path, self.state, self._receipts):
            clear_leftovers(folder)
        if not self._marker.is_file():
            self._adopt_tables()
            write_json(self._marker, {"format_version": RESULTS_FORMAT})
        read_versioned(self._marker, RESULTS_FORMAT, "run again")
        receipts = (Receipt.from_json(read_json(path)) for path in self._receipts.glob("*.receipt"))
        return sorted(receipts, key=lambda receipt: (receipt.origin.path, receipt.origin.own_name))

    def add(self, receipt: Receipt, rows: Rows, reports: dict[str, dict[str, bytes]]) -> None:
        """All that is slow comes first, so that the reports and their rows appear together."""
        write_json(pending := self._file(receipt, ".pending"), asdict(receipt))
        write_json(self._file(receipt, ".rows"), rows)
        staged: dict[Path, Path] = {}
        for name, files in reports.items():
            for file, content in files.items():
                staged[ready := self.state / "staged" / str(len(staged))] = self.path / folder_name(name) / file
                with atomic(ready) as partial:
                    partial.write_bytes(content)
        rows = rows | {"scans": _record_rows([receipt])}
        lines = {name: table_bytes(_frame(name, rows[name]), header=False) for name in TABLES}
        for ready, target in staged.items():
            target.parent.mkdir(exist_ok=True)
            ready.replace(target)
        pending.replace(self._file(receipt))
        for name, content in lines.items():
            with (self.path / f"{name}.csv").open("ab") as table:
                table.write(content)

    def update(self, receipt: Receipt) -> None:
        write_json(self._file(receipt), asdict(receipt))

    def detach(self, receipt: Receipt, names: Collection[str]) -> dict[str, Receipt]:
        """Give these scans' results receipts without a source, so that they outlast the outdated one that they had."""
        self.update(receipt := replace(receipt, settings=""))
        rows, reports, detached = read_json(self._file(receipt, ".rows")), dict(receipt.reports), {}
        for record in receipt.records:
            if (name := record.seriesuid) in names and record.status == "read":
                own = {table: [row for row in rows[table] if row[SERIESUID] == name] for table in rows}
                detached[name] = self._add_unsourced(record, own, reports.pop(name))
        self.update(replace(receipt, reports=reports))
        return detached

    def has_reports(self, receipt: Receipt) -> bool:
        folders = receipt.reports.items()
        return all((self.path / folder_name(name) / file).is_file() for name, files in folders for file in files)

    def keep_only(self, kept: Sequence[Receipt], order: pd.DataFrame | None = None) -> None:
        """Write the tables anew for these receipts, and remove all other results. `order` is as for `table`."""
        with ExitStack() as tables:
            for name in reversed(TABLES):
                with tables.enter_context(atomic(self.path / f"{name}.csv")).open("wb") as table:
                    table.write(table_bytes(_frame(name, [])))
                    table.writelines(table_bytes(part, header=False) for part in self._parts(name, kept, order))
            for path in set(self._receipts.glob("*.receipt")) - set(map(self._file, kept)):
                path.replace(path.with_suffix(".pending"))
        for pending in self._receipts.glob("*.pending"):
            for name in read_json(pending)["reports"]:
                _remove_reports(self.path / folder_name(name))
            pending.with_suffix(".rows").unlink(missing_ok=True)
            pending.unlink()
        shutil.rmtree(self.state / "staged", ignore_errors=True)

    def table(self, name: str, receipts: Sequence[Receipt], order: pd.DataFrame | None = None) -> pd.DataFrame:
        """With `order`, the supplied candidates, their scores come last and in that order."""
        parts = [part for part in self._parts(name, receipts, order) if len(part)]
        return pd.concat(parts, ignore_index=True) if parts else _frame(name, [])

    def _parts(self, name: str, receipts: Sequence[Receipt], order: pd.DataFrame | None) -> Iterator[pd.DataFrame]:
        places = order.groupby("seriesuid").indices if order is not None and name == "scores" else {}
        ordered = []
        for start in range(0, len(receipts), RECEIPTS_AT_ONCE):
            some = receipts[start : start + RECEIPTS_AT_ONCE]
            if name == "scans":
                yield _frame(name, _record_rows(some))
                continue
            part = _frame(
                name, [row for each in some if each.reports for row in read_json(self._file(each, ".rows"))[name]]
            )
            for seriesuid, rows in part[part.seriesuid.isin(places)].groupby("seriesuid"):
                if len(rows) == len(places[seriesuid]):
                    ordered.append(rows.set_index(places[seriesuid]))
                    part = part.drop(rows.index)
            yield part
        if ordered:
            yield pd.concat(ordered).sort_index()

    def _file(self, receipt: Receipt, suffix: str = ".receipt") -> Path:
        return self._receipts / f"{receipt.key}{suffix}"

    def _adopt_tables(self) -> None:
        """Results without receipts, as release 0.1.0 wrote them or as a copy leaves them, stay until redone."""
        if not (self.path / "scores.csv").is_file():
            return
        numbers = [column for column, kind in FINDING_TYPES.items() if kind is not str]
        options = {"allow_empty": True, "numbers": numbers, "optional": TABLES["findings"][len(SCORE_COLUMNS) :]}
        tables = {
            name: read_table(self.path / f"{name}.csv", SCORE_COLUMNS, may_be_blank=options["optional"], **options)
            for name in ("scores", "findings")
        }
        found = dict(iter(tables["findings"].groupby("seriesuid")))
        for name, scores in tables["scores"].groupby("seriesuid"):
            findings = found.get(name, tables["findings"][:0])
            record = Record(seriesuid=str(name), source="", status="read", findings=len(findings))
            self._add_unsourced(record, rows_of([scores], [findings]), [])

    def _add_unsourced(self, record: Record, rows: Rows, reports: list[str]) -> Receipt:
        name = record.seriesuid
        origin = Origin(path="", own_name=name)
        receipt = Receipt(key=hash_values(name)[:32], origin=origin, records=[record], reports={name: reports})
        write_json(self._file(receipt, ".rows"), rows)
        self.update(receipt)
        return receipt


def rows_of(scores: Sequence[pd.DataFrame], findings: Sequence[pd.DataFrame]) -> Rows:
    def cells(table: pd.DataFrame) -> list[list[Any]]:
        return table.astype(object).where(table.notna(), None).to_numpy().tolist()

    given = {"scores": scores, "findings": findings}
    return {name: [row for each in given[name] for row in cells(each.reindex(columns=TABLES[name]))] for name in given}


def folder_name(seriesuid: str) -> str:
    """The seriesuid itself, unless it could steer a path or take a table's place."""
    is_table = seriesuid.lower() in [f"{name}.csv" for name in TABLES]
    if re.fullmatch(r"[^./\\\0-\x1f][^/\\\0-\x1f]*", seriesuid) and len(os.fsencode(seriesuid)) < 200 and not is_table:
        return seriesuid
    return re.sub(r"[^A-Za-z0-9-]", "_", seriesuid)[:60] + "-" + hash_values(seriesuid)[:8]


def is_result(path: Path) -> bool:
    """Whether a file or a folder is a run's output, which may well lie among the inputs."""
    if path.name in REPORT_FILES:
        return (path.parent.parent / STATE).is_dir()
    return (path / STATE).is_dir() or ((path.parent / STATE).is_dir() and (path / "outlines.nii.gz").is_file())


def _record_rows(receipts: Sequence[Receipt]) -> list[list[Any]]:
    return [list(vars(record).values()) for receipt in receipts for record in receipt.records]


def _frame(name: str, rows: list[list[Any]]) -> pd.DataFrame:
    """A column has one type, whichever of its cells are blank."""
    table = pd.DataFrame(rows, columns=TABLES[name])
    if name == "scans":
        return table.astype({"findings": "Int64"})
    kinds = {column: FINDING_TYPES[column] for column in table}
    whole = {column: "Int64" if table[column].isna().any() else int for column in kinds if kinds[column] is int}
    return table.astype({column: float for column in kinds if kinds[column] is float} | whole)


def _remove_reports(folder: Path) -> None:
    """Files that a user has put beside them stay."""
    for name in REPORT_FILES:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
