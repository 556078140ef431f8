"""LIDC's readings for crops, whose whole series are not at hand."""

import tarfile
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lungfusion.candidates.matching import hits
from lungfusion.datasets.consensus import merge_readers
from lungfusion.datasets.lidc_lesions import consensus_lesion
from lungfusion.datasets.lidc_xml import Mark, index_readings, read_marks
from lungfusion.errors import InputError
from lungfusion.scans.lesion import Lesion
from lungfusion.scans.scan import Array, Scan
from lungfusion.tables import XYZ


@dataclass(frozen=True)
class SeriesReading:
    """The readers' marks, the first pixel's position, and the (3, 2) millimetres to the next column and row."""

    marks: list[Mark]
    origin: Array
    steps: Array

    def lesion_at(self, point: Array, crop: Scan) -> Lesion | None:
        objects = merge_readers(self.marks, self.origin, self.steps, crop.spacing[2])
        nodules = objects[(objects.kind == "nodule") & hits(point, objects)[0]]
        if nodules.empty:
            return None
        distances = np.linalg.norm(nodules[XYZ].to_numpy() - point, axis=1)
        best = np.lexsort([distances, -nodules.agreement.to_numpy()])[0]
        return consensus_lesion(nodules.marks.iloc[best], crop, self.origin, self.steps)


def load_readings(xml: Path, headers: Path, series: Collection[str]) -> dict[str, SeriesReading]:
    """Those of `series` that have a reading in the tar archive `xml`, and a `.mhd` header in the zip `headers`."""
    try:
        with zipfile.ZipFile(headers) as archive:
            names = [name for name in archive.namelist() if name.endswith(".mhd") and Path(name).stem in series]
            placements = {Path(name).stem: _placement(archive.read(name).decode()) for name in names}
    except (OSError, zipfile.BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"{headers}: is not a zip of .mhd headers; check readings.headers") from error
    with TemporaryDirectory() as folder:
        try:
            with tarfile.open(xml) as tar:
                tar.extractall(folder, filter="data")
        except (FileNotFoundError, EOFError, tarfile.TarError) as error:
            raise InputError(f"{xml}: is not a tar archive of LIDC's XML files; check readings.xml") from error
        files = index_readings(Path(folder).rglob("*.xml"))
        return {uid: SeriesReading(read_marks(files[uid]), *placements[uid]) for uid in placements if uid in files}


def _placement(header: str) -> tuple[Array, Array]:
    fields = {key.strip(): value.split() for key, _, value in (line.partition("=") for line in header.splitlines())}
    origin, axes, spacing = (np.array(fields[key], float) for key in ("Offset", "TransformMatrix", "ElementSpacing"))
    return origin, (axes.reshape(3, 3).T * spacing)[:, :2]
