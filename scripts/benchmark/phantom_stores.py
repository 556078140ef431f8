"""Stores of phantoms, made with only what a training node has."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from lungfusion.datasets.case import Case, Job
from lungfusion.datasets.phantom import make_outlined_phantom, make_phantom
from lungfusion.datasets.settings import Source
from lungfusion.datasets.splitting import SplitSettings, make_split
from lungfusion.datasets.store import open_store
from lungfusion.datasets.writing import build_store
from lungfusion.files import write_json
from lungfusion.locations import usable_cores
from lungfusion.scans.scan import Scan
from lungfusion.tables import XYZ

# Twelve evenly spaced quantiles of LUNA16's 888 scans, paired so that they hardly go together, as there.
PIXELS_MM = (0.66, 0.72, 0.55, 0.78, 0.62, 0.7, 0.86, 0.59, 0.68, 0.75, 0.64, 0.7)
SLICES_MM = (0.625, 0.625, 1.0, 1.0, 1.25, 1.25, 1.25, 1.8, 2.5, 2.5, 2.5, 2.5)
LENGTH_MM = 300
CANDIDATES = 850


def upright_phantom(index: int, *, mass: bool = False) -> Case:
    scan, table, lesions = make_outlined_phantom(0, index, mass=mass)
    scan = replace(scan, hu=scan.hu.clip(min=-1000)).upright()
    lesions = [replace(lesion, mask=lesion.mask.upright()) for lesion in lesions]
    return Case(scan, scan.seriesuid, "scan", table[table.texture != "mass"], lesions=lesions)


def _outlined(index: int) -> list[Case]:
    return [upright_phantom(index, mass=index % 2 == 0)]


def _of_real_size(index: int) -> list[Case]:
    """A phantom's voxels, repeated, with random candidates. Only sizes matter to speed."""
    hu, shape = make_phantom(0, index)[0].hu, (round(LENGTH_MM / SLICES_MM[index]), 512, 512)
    hu = hu[tuple(map(slice, shape))].clip(min=-1000)
    hu = np.pad(hu, [(0, wanted - held) for wanted, held in zip(shape, hu.shape, strict=True)], "wrap")
    scan = Scan(hu, np.diag([PIXELS_MM[index], PIXELS_MM[index], SLICES_MM[index], 1]), f"phantom-{index}")
    points = np.random.default_rng(index).uniform(0.15, 0.85, (CANDIDATES, 3)) * scan.bounds()[1]
    candidates = pd.DataFrame(points, columns=XYZ).assign(**{"class": np.arange(CANDIDATES) % 10 == 0})
    return [Case(scan, scan.seriesuid, candidates=candidates)]


def outlined_store(folder: Path) -> dict[str, str]:
    """Small chests to learn from. Returns a train config's settings for them."""
    return _written([partial(_outlined, index) for index in range(12)], folder, SplitSettings(fusion=0.3))


def luna16_sized_store(folder: Path) -> dict[str, str]:
    """All its patients are training patients."""
    settings = _written([partial(_of_real_size, index) for index in range(len(PIXELS_MM))], folder, SplitSettings())
    store = open_store(settings["dataset_dir"])
    split = make_split(store, SplitSettings())
    split["folds"] = {"0": {"train": list(store.volumes.patient_id), "fusion": [], "validation": [], "test": []}}
    write_json(Path(settings["split_file"]), split)
    return settings


def _written(jobs: list[Job], folder: Path, split: SplitSettings) -> dict[str, str]:
    source = Source(kind="phantoms", found_per_scan=100)
    # Processes of their own take longer to start than a few cores take for the whole work.
    build_store([(job, source) for job in jobs], folder / "work", folder / "store", workers=usable_cores() // 4)
    write_json(folder / "split.json", make_split(open_store(folder / "store"), split))
    return {"dataset_dir": str(folder / "store"), "split_file": str(folder / "split.json")}
