"""Decide what a run has left to do, and keep each result as it comes."""

import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from lungfusion import __version__
from lungfusion.batches.folder import ResultsFolder, is_result, rows_of
from lungfusion.batches.job import Done, Job
from lungfusion.batches.plan import Input, plan
from lungfusion.batches.receipt import Receipt
from lungfusion.batches.stamps import remembered_headers
from lungfusion.candidates.files import no_match, read_candidates
from lungfusion.files import as_text, hash_values
from lungfusion.scans.contents import list_contents
from lungfusion.scans.entry import Entry
from lungfusion.scans.naming import is_scan
from lungfusion.scans.reader import NO_CANDIDATES
from lungfusion.scratch import sweep_scratch
from lungfusion.tables import XYZ

PASSING_CAUSES = ("decoder", "memory", "disk", "internal")  # another run tries these again


@dataclass(frozen=True)
class _TakenByOthers:
    taken: set[str]
    own: Sequence[str]

    def __contains__(self, name: object) -> bool:
        return name in self.taken and name not in self.own


class Batch:
    """`model` is whatever identifies the search and its settings. Call `keep` for each of `jobs`, and then `close`."""

    def __init__(
        self, paths: Sequence[Path], output: Path, model: object, candidates: Path | None, reports: Collection[str]
    ) -> None:
        self._model, self._candidates, self._reports = model, candidates, sorted(reports)
        self.supplied = read_candidates(candidates) if candidates else None
        self.folder = ResultsFolder(output)
        try:
            sweep_scratch()
            self._plan(paths, self.folder.receipts())
            self._write_tables()
        except BaseException:
            self.folder.close()
            raise
        self._left = [given for given in self._inputs if not (given.receipt and given.receipt.records)]
        self.jobs = [self._job(given) for given in self._left]

    @property
    def receipts(self) -> list[Receipt]:
        """Of this run's inputs, in their order."""
        return [each.receipt for each in self._inputs if each.receipt]

    @property
    def errors(self) -> list[str]:
        errors = [error for receipt in self.receipts for error in receipt.errors]
        if self.supplied is not None and not errors and self.unmatched_rows == len(self.supplied):
            return [no_match(self._candidates)]
        return errors

    @property
    def unmatched_rows(self) -> int:
        """How many supplied candidates name no scan of this run."""
        names = {record.seriesuid for receipt in self.receipts for record in receipt.records}
        return 0 if self.supplied is None else int((~self.supplied.seriesuid.isin(names)).sum())

    @property
    def notes(self) -> Iterator[str]:
        """Where the candidates and the scans do not match."""
        if self.supplied is None:
            return
        if count := self.unmatched_rows:
            yield f"{self._candidates}: {count:,} of its {len(self.supplied):,} rows name no given scan"
        for receipt in self.receipts:
            for record in receipt.records:
                if record.reason == NO_CANDIDATES or (record.status == "read" and record.seriesuid not in self._rows):
                    yield f"{self._candidates} has no row for {record.seriesuid!r}, so it was not scored"

    def clashes(self, number: int, done: Done) -> bool:
        """Whether an archive, opened without `taken`, gave a scan a name that has been taken since."""
        job, scans = self.jobs[number], [each.entry for each in done.outcomes if is_scan(each.entry)]
        return job.entry.kind == "archive" and any(scan.seriesuid in job.taken for scan in scans)

    def keep(self, number: int, done: Done) -> None:
        given, outcomes = self._left[number], done.outcomes
        names = [each.entry.seriesuid for each in outcomes if is_scan(each.entry)]
        if self._drop_unsourced([each.entry for each in outcomes if each.cause != "no_candidates"]):
            self._write_tables()
        records, read = [each.record for each in outcomes], [each for each in outcomes if each.record.status == "read"]
        is_passing = any(each.cause in PASSING_CAUSES for each in outcomes)
        receipt = Receipt(
            key=given.receipt.key if given.receipt else uuid.uuid4().hex,
            origin=given.origin,
            stamp=given.stamp,
            digest=done.digest,
            settings="" if is_passing else self._settings(given.entry, [record.seriesuid for record in records]),
            source=as_text(given.entry.source),
            records=records,
            names=names,
            reports={each.record.seriesuid: list(each.reports) for each in read},
            errors=[
                as_text(f"{each.entry.culprit or each.entry.source}: {each.record.reason}")
                for each in outcomes
                if each.record.reason and each.record.status != "skipped"
            ],
        )
        rows = rows_of([each.scores for each in read], [each.findings for each in read])
        self.folder.add(receipt, rows, {each.record.seriesuid: each.reports for each in read})
        given.receipt = receipt
        self._taken.update(names)

    def close(self) -> None:
        try:
            if self.jobs:
                self._write_tables()
        finally:
            self.folder.close()

    def _write_tables(self) -> None:
        self.folder.keep_only([*self._unsourced.values(), *self._others, *self.receipts], self.supplied)

    def _plan(self, paths: Sequence[Path], saved: list[Receipt]) -> None:
        headers = partial(remembered_headers, self.folder.state / "headers")
        entries = list_contents(paths, headers=headers, ignore=is_result)
        self._unsourced = {each.origin.own_name: each for each in saved if not each.origin.path}
        self._inputs, self._others = plan(entries, [each for each in saved if each.origin.path], paths)
        self._match_candidates()
        for given in self._inputs:
            if given.receipt:
                given.receipt = self._still_valid(given, given.receipt) or self._hold_names(given, given.receipt)
        entries = [given.entry for given in self._inputs]
        self._drop_unsourced([each for each in entries if self.supplied is None or each.seriesuid in self._rows])
        held = [*self._others, *self.receipts]
        self._taken = {name for receipt in held for name in receipt.names}
        self._taken |= {given.entry.seriesuid for given in self._inputs if is_scan(given.entry)}

    def _match_candidates(self) -> None:
        """Rows may call a scan by its own name, where the folder has another for it and no other scan has that one."""
        self._rows: dict[str, pd.DataFrame] = {}
        if self.supplied is None:
            return
        scans = [given for given in self._inputs if is_scan(given.entry)]
        counts, listed = Counter(given.origin.own_name for given in scans), set(self.supplied.seriesuid)
        unlisted = [
            given for given in scans if counts[given.origin.own_name] == 1 and given.entry.seriesuid not in listed
        ]
        renamed = {given.origin.own_name: given.entry.seriesuid for given in unlisted}
        self.supplied["seriesuid"] = self.supplied.seriesuid.map(lambda name: renamed.get(name, name))
        self._rows = {str(name): rows for name, rows in self.supplied.groupby("seriesuid")}

    def _job(self, given: Input) -> Job:
        entry, rows = given.entry, self.supplied
        if rows is not None and entry.kind != "archive":
            rows = self._rows.get(entry.seriesuid, rows[:0])
        taken = _TakenByOthers(self._taken, given.receipt.names if given.receipt else ())
        return Job(entry, rows, self._candidates, self._reports, taken)

    def _hold_names(self, given: Input, outdated: Receipt) -> Receipt:
        """So that no other scan takes them before this input is redone, even after a kill."""
        left_out = outdated.reports.keys() - self._rows.keys()
        if self.supplied is not None and left_out and self.folder.has_reports(outdated) and given.is_as_in(outdated):
            self._unsourced |= self.folder.detach(outdated, left_out)  # redoing the archive would not replace these
        self.folder.update(held := Receipt(key=uuid.uuid4().hex, origin=given.origin, records=[], names=outdated.names))
        return held

    def _drop_unsourced(self, entries: Sequence[Entry]) -> bool:
        """Results without a receipt give way to whatever this run makes of the same name or series."""
        scans = [entry for entry in entries if entry.kind in ("dicom", "volume")]
        names = {entry.seriesuid for entry in scans} | {
            entry.images[0].traits.series for entry in scans if entry.images
        }
        for name in (outdated := names & self._unsourced.keys()):
            del self._unsourced[name]
        return bool(outdated)

    def _settings(self, entry: Entry, names: Sequence[str]) -> str:
        points: list[object] = [
            self._rows[name][XYZ].to_numpy().tolist() if name in self._rows else [] for name in names
        ]
        supplied = None if self.supplied is None else points
        return hash_values(__version__, self._model, self._reports, supplied, entry.status, entry.cause)

    def _still_valid(self, given: Input, receipt: Receipt) -> Receipt | None:
        """A result also stays where the candidates leave its scan out, since nothing would take its place."""
        is_left_out = self.supplied is not None and receipt.reports and not self._rows.keys() & set(receipt.names)
        is_same = receipt.settings == self._settings(given.entry, [record.seriesuid for record in receipt.records])
        if not ((is_same or is_left_out) and self.folder.has_reports(receipt) and given.is_as_in(receipt)):
            return None
        now = receipt.found_at(as_text(given.entry.source), given.origin, given.stamp)
        if now != receipt:
            self.folder.update(now)
        return now
