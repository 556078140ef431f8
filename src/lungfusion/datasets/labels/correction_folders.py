"""`corrections/` holds copies of `predict`'s output folder: a `findings.csv` beside a folder for each scan."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from lungfusion.datasets.case import by_series
from lungfusion.datasets.labels.corrections import Correction
from lungfusion.datasets.labels.formats import LabelFile
from lungfusion.datasets.labels.layout import CORRECTIONS, Layout
from lungfusion.datasets.labels.names import Names
from lungfusion.datasets.labels.points import read_marks
from lungfusion.errors import InputError
from lungfusion.tables import read_table


def find_corrections(layout: Layout, names: Names, files: Mapping[str, Sequence[LabelFile]]) -> dict[str, Correction]:
    """By scan. One has been checked if its folder is there."""
    by_table: dict[Path, dict[str, list[LabelFile]]] = defaultdict(dict)
    for scan, all_files in files.items():
        if own := [file for file in all_files if layout.is_correction(file.path)]:
            if len({file.path.parent for file in own}) > 1:
                raise InputError(f"{own[0].path.parent}: {CORRECTIONS}/ holds this scan twice; keep one of its folders")
            by_table[own[0].path.parent.parent / "findings.csv"][scan] = own
    corrections: dict[str, Correction] = {}
    for path, scans in by_table.items():
        if layout.is_correction(path) and path.is_file():
            corrections |= _with_rows(path, scans, names)
        else:
            corrections |= {scan: Correction(own, path, None) for scan, own in scans.items()}
    return corrections


def _with_rows(path: Path, scans: Mapping[str, list[LabelFile]], names: Names) -> dict[str, Correction]:
    table, counts = read_marks(path), _finding_counts(path.with_name("scans.csv"))
    if "finding" not in table:
        raise InputError(f"{path}: has lost its column `finding`, which ties each row to its outline; restore it")
    owners = table.seriesuid.map({name: names.named(name, f"{path}: {name}") for name in set(table.seriesuid)})
    is_unchecked = table.finding.notna() & (owners.notna() | table.seriesuid.isin(counts))
    # A row that loses its scan, as when a spreadsheet turns 007 into 7, would pass for a deleted finding.
    if (stray := ~owners.isin(scans) & ~is_unchecked).any():
        raise InputError(f"{path}: row {stray.idxmax()} names no scan that has a folder beside it; correct the name")
    rows_of = by_series(table.assign(seriesuid=owners))
    return {
        scan: Correction(own, path, rows_of(scan), counts.get(own[0].path.parent.name, 0))
        for scan, own in scans.items()
    }


def _finding_counts(path: Path) -> dict[str, int]:
    if not path.is_file():
        return {}
    count = ["findings"]
    table = read_table(path, ["seriesuid", *count], numbers=count, may_be_blank=count, allow_empty=True)
    return {name: int(findings) for name, findings in table.dropna().to_numpy()}
