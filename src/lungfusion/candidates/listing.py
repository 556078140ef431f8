"""The finder's candidates for many scans, as one table."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import find_lungs
from lungfusion.parallel import parallel_map, progress, workers_for_scans
from lungfusion.scans.contents import list_contents
from lungfusion.scans.entry import Entry
from lungfusion.scans.naming import is_scan, with_free_name
from lungfusion.scans.reader import failure, load_scans
from lungfusion.tables import write_table


def write_candidates(
    paths: Sequence[Path], output: Path, *, workers: int | None, ray_address: str | None
) -> tuple[int, list[str]]:
    """Returns how many were written, and one line for each input that could not be used."""
    entries = list_contents([path.absolute() for path in paths] if ray_address else paths)
    results = parallel_map(_candidates, entries, workers=workers or workers_for_scans(), ray_address=ray_address)
    tables, errors, taken = [], [], {entry.seriesuid for entry in entries if is_scan(entry)}
    for found, outer in zip(progress(results, "scans", len(entries)), entries, strict=True):
        for entry, table in found:
            if is_scan(entry) and outer.kind == "archive":
                taken.add((entry := with_free_name(entry, taken)).seriesuid)
            if table is not None:
                table.insert(0, "seriesuid", entry.seriesuid)
                tables.append(table)
            elif entry.status == "failed":
                errors.append(entry.message)
    if tables:
        write_table(output, pd.concat(tables))
    return sum(map(len, tables)), errors


def _candidates(entry: Entry) -> list[tuple[Entry, pd.DataFrame | None]]:
    found: list[tuple[Entry, pd.DataFrame | None]] = []
    for loaded in load_scans(entry):
        try:
            scan = loaded.scan
            found.append((loaded.entry, find_candidates(scan, find_lungs(scan, loaded.entry.source)) if scan else None))
        except Exception as error:  # no scan may cost the others
            found.append((failure(loaded.entry, error), None))
    return found
