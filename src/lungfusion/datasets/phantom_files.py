"""Phantoms as a data set. Each goes through a file, so that the demo tries the readers too."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lungfusion.datasets.case import Case, Job
from lungfusion.datasets.phantom import make_outlined_phantom
from lungfusion.datasets.settings import PhantomSettings, Source
from lungfusion.files import read_yaml
from lungfusion.scans.reader import read_scan
from lungfusion.scans.volume_files import write_volume_file

FORMATS = (".mha", ".nii", ".nrrd")


def phantom_jobs(settings_file: Path, source: Source) -> list[Job]:
    settings = PhantomSettings(**read_yaml(settings_file))
    has_mass = np.diff(np.floor(np.arange(settings.patients + 1) * settings.masses + 1e-9)) > 0
    return [partial(_through_a_file, settings.seed, index, bool(mass)) for index, mass in enumerate(has_mass)]


def _through_a_file(seed: int, index: int, mass: bool) -> Iterator[Case]:
    scan, table, lesions = make_outlined_phantom(seed, index, mass=mass)
    with TemporaryDirectory() as folder:
        path = Path(folder, scan.seriesuid + FORMATS[index % len(FORMATS)])
        write_volume_file(path, scan)
        upright = [replace(lesion, mask=lesion.mask.upright()) for lesion in lesions]
        yield Case(read_scan(path), scan.seriesuid, "scan", table[table.texture != "mass"], lesions=upright)
