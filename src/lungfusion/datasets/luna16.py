"""LUNA16 and Tianchi: MetaImage scans, of which those that `annotations.csv` does not name have no nodules."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from lungfusion.datasets.case import FINDING, Case, Job, by_series, luna16_series
from lungfusion.datasets.inventory import Locate, left_out, list_entries, note, scan_jobs, stop_at_failures, unread
from lungfusion.datasets.labels.points import read_excluded
from lungfusion.datasets.settings import Source
from lungfusion.datasets.supplied import read_candidates, with_candidates
from lungfusion.errors import InputError
from lungfusion.scans.archives import archive_name
from lungfusion.scans.folders import visible_files
from lungfusion.scans.scan import Scan, require_inside
from lungfusion.tables import XYZ, read_table


def luna16_jobs(folder: Path, source: Source) -> list[Job]:
    """The scans may lie in any subfolder."""
    files = visible_files(folder)
    unpacked = {
        name for path in files if not archive_name(path) for name in (path.stem, *path.relative_to(folder).parts)
    }

    def is_no_scan(path: Path) -> bool:
        """The lung masks bear the scans' names."""
        return "seg-lungs" in str(path.relative_to(folder)) or archive_name(path) in unpacked

    scans, unused = [], []
    for entry in list_entries(folder, ignore=is_no_scan):
        if entry.status != "read":
            unused.append(unread(entry, folder))
        elif entry.source.suffix == ".mhd":
            scans.append(replace(entry, seriesuid=entry.source.stem))
        else:
            unused.append(left_out(entry.source, folder, "is no .mhd scan, so annotations.csv says nothing of it"))
    stop_at_failures(unused, source)
    if not scans:
        raise InputError(f"{folder}: holds no .mhd scans; unzip LUNA16's subsets there")

    def table_named(name: str) -> Path:
        return min((path for path in files if path.name == name), key=lambda p: len(p.parts), default=folder / name)

    annotations, exclusions = table_named("annotations.csv"), table_named("annotations_excluded.csv")
    nodules, excluded = (
        by_series(read_table(annotations, ["seriesuid", *FINDING])),
        by_series(read_excluded(exclusions)),
    )
    if scans[0].seriesuid in luna16_series().index and not exclusions.is_file():
        note("without evaluationScript.zip unpacked, excluded findings count as false")
    cases = {
        uid: partial(_case, annotations, nodules(uid), excluded(uid)) for uid in (scan.seriesuid for scan in scans)
    }
    supplied = read_candidates(table_named(source.candidates), source, lambda name: name if name in cases else None)
    return scan_jobs([(scan, with_candidates(cases[scan.seriesuid], supplied, scan)) for scan in scans], unused)


def _case(table: Path, nodules: pd.DataFrame, excluded: pd.DataFrame, scan: Scan, locate: Locate) -> Case:
    require_inside(scan, nodules[XYZ].to_numpy(), nodules.index, str(table))
    return Case(scan, luna16_series().patient_id.get(scan.seriesuid, scan.seriesuid), "scan", nodules, excluded)
