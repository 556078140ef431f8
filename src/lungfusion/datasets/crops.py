"""Small volumes around single nodules: cubes to train on as they are, and outlined slabs to insert in lungs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from lungfusion.datasets.case import FINDING, Case, Job
from lungfusion.datasets.settings import Source
from lungfusion.errors import InputError
from lungfusion.scans.insertion import soften
from lungfusion.scans.reader import read_scan_file
from lungfusion.scans.scan import require_inside
from lungfusion.scans.volume_files import read_volume_file
from lungfusion.tables import XYZ, read_table

CROPS_PER_JOB = 100


def crops_jobs(folder: Path, source: Source) -> list[Job]:
    """Every CSV file in `folder` lists crops. Those with a `mask` column are donors for insertion."""
    jobs: list[Job] = []
    for listing in sorted(folder.glob("*.csv")):
        table = read_table(listing, ["file", "patient_id", *FINDING], optional=["mask"])
        starts = range(0, len(table), CROPS_PER_JOB)
        jobs += [partial(read_crops, listing, table.iloc[start : start + CROPS_PER_JOB]) for start in starts]
    if not jobs:
        raise InputError(f"{folder}: holds no CSV file that lists crops; check the path")
    return jobs


def read_crops(listing: Path, table: pd.DataFrame) -> Iterator[Case]:
    for row, crop in table.iterrows():
        path, nodule = listing.parent / crop["file"], table.loc[[row], FINDING]
        scan = read_scan_file(path)
        require_inside(scan, nodule[XYZ].to_numpy(), [row], str(listing))
        if "mask" not in crop:
            yield Case(scan, crop["patient_id"], "crop", nodule)
            continue
        mask = read_volume_file(listing.parent / crop["mask"])
        if mask.values.shape != scan.hu.shape or not mask.values.any():
            raise InputError(f"{listing}: row {row} has a mask that is empty or not of its crop's shape; correct it")
        yield Case(scan, crop["patient_id"], "donor", nodule, weights=soften(mask))
