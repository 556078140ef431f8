"""Small volumes around single lesions: cubes to train on as they are, and outlined slabs to insert in lungs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from lungfusion.datasets.case import FINDING, Case, Job
from lungfusion.datasets.lidc_lesions import texture_type
from lungfusion.datasets.lidc_readings import SeriesReading, load_readings
from lungfusion.datasets.settings import Source
from lungfusion.errors import InputError
from lungfusion.scans.insertion import soften
from lungfusion.scans.lesion import MASS_MM, Lesion, LesionType, cropped
from lungfusion.scans.reader import read_scan_file
from lungfusion.scans.scan import require_inside
from lungfusion.scans.volume_files import read_volume_file
from lungfusion.tables import XYZ, read_table

CROPS_PER_JOB = 100


def crops_jobs(folder: Path, source: Source) -> list[Job]:
    """Every CSV file in `folder` lists crops. Those with a `mask` column are donors for insertion."""
    optional = ["mask", "texture", *(["seriesuid"] if source.readings else [])]
    tables = {
        listing: read_table(listing, ["file", "patient_id", *FINDING], optional=optional)
        for listing in sorted(folder.glob("*.csv"))
    }
    if not tables:
        raise InputError(f"{folder}: holds no CSV file that lists crops; check the path")
    readings = {}
    if source.readings:
        series = {uid for table in tables.values() for uid in table.get("seriesuid", [])}
        readings = load_readings(folder / source.readings.xml, folder / source.readings.headers, series)
    jobs: list[Job] = []
    for listing, table in tables.items():
        for start in range(0, len(table), CROPS_PER_JOB):
            rows = table.iloc[start : start + CROPS_PER_JOB]
            needed = {uid: readings[uid] for uid in rows.get("seriesuid", []) if uid in readings}
            jobs.append(partial(read_crops, listing, rows, needed))
    return jobs


def read_crops(listing: Path, table: pd.DataFrame, readings: Mapping[str, SeriesReading]) -> Iterator[Case]:
    for row, crop in table.iterrows():
        path, nodule = listing.parent / crop["file"], table.loc[[row], FINDING]
        scan = read_scan_file(path)
        require_inside(scan, nodule[XYZ].to_numpy(), [row], str(listing))
        reading = readings.get(crop.get("seriesuid"))
        lesion = reading.lesion_at(nodule[XYZ].to_numpy()[0], scan) if reading else None
        if "mask" not in crop:
            yield Case(scan, crop["patient_id"], "crop", nodule, lesions=[lesion] if lesion else [])
            continue
        mask = read_volume_file(listing.parent / crop["mask"])
        if mask.values.shape != scan.hu.shape or not mask.values.any():
            raise InputError(f"{listing}: row {row} has a mask that is empty or not of its crop's shape; correct it")
        drawn = cropped(replace(mask, values=mask.values != 0, affine=scan.affine))
        lesion = lesion or Lesion(drawn, _listed_type(crop, f"{listing}: row {row}"))
        # The middle of a mass fills a classifier's whole view, and looks like the heart.
        nodule = nodule[nodule.diameter_mm <= MASS_MM]
        yield Case(scan, crop["patient_id"], "donor", nodule, weights=soften(mask), lesions=[lesion])


def _listed_type(crop: pd.Series, place: str) -> LesionType | None:
    if "texture" not in crop:
        return None
    texture = pd.to_numeric(crop["texture"], errors="coerce")
    if np.isnan(texture) or not 1 <= texture <= 5:
        raise InputError(f"{place} has a texture outside 1 (ground glass) to 5 (solid); correct it")
    return texture_type(texture)
