"""A data set's own list of candidates, which takes the finder's place in training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pandas as pd

from lungfusion.datasets.case import Case, by_series
from lungfusion.datasets.inventory import Locate, MakeCase, note
from lungfusion.datasets.settings import Source
from lungfusion.scans.entry import Entry
from lungfusion.scans.scan import Scan, require_inside
from lungfusion.tables import POINT, XYZ, read_table


@dataclass(frozen=True)
class Supplied:
    path: Path
    rows_of: Callable[[str], pd.DataFrame]


def read_candidates(path: Path, source: Source, scan_named: Callable[[str], str | None]) -> Supplied | None:
    if source.candidates == "finder":
        return None
    return Supplied(path, by_series(of_known_scans(read_table(path, [*POINT, "class"]), path, scan_named)))


def of_known_scans(table: pd.DataFrame, path: Path, scan_named: Callable[[str], str | None]) -> pd.DataFrame:
    """The rows that name a scan, each with that scan's own `seriesuid`. The others are counted in a note."""
    scans = table.seriesuid.map({name: scan_named(name) for name in table.seriesuid.unique()})
    if (unknown := scans.isna()).any():
        note(f"{path}: {unknown.sum():,} of {len(table):,} rows name no scan here; the first is row {unknown.idxmax()}")
    return table.assign(seriesuid=scans)[~unknown]


def with_candidates(make_case: MakeCase, supplied: Supplied | None, scan: Entry) -> MakeCase:
    return partial(_case, make_case, supplied.path, supplied.rows_of(scan.seriesuid)) if supplied else make_case


def _case(make_case: MakeCase, path: Path, candidates: pd.DataFrame, scan: Scan, locate: Locate) -> Case:
    require_inside(scan, candidates[XYZ].to_numpy(), candidates.index, str(path))
    return replace(make_case(scan, locate), candidates=candidates)
