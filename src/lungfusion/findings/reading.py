"""What a detector made of one scan."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lungfusion.candidates.lungs import Lungs
from lungfusion.findings.cautions import scan_cautions
from lungfusion.findings.outline import Outline
from lungfusion.findings.record import Record, describe_scan
from lungfusion.scans.lesion import MASS_MM
from lungfusion.scans.scan import Array, Scan
from lungfusion.tables import POINT, XYZ

SCORE_COLUMNS = [*POINT, "probability"]
FINDING_TYPES = {
    "seriesuid": str,
    **dict.fromkeys([*XYZ, "probability"], float),
    "slice": int,
    "side": str,
    **dict.fromkeys(["diameter_mm", "volume_mm3", "mean_hu"], float),
    "finding": int,
    **dict.fromkeys(["long_axis_mm", "short_axis_mm"], float),
    "type": str,
    "image_number": int,
}


@dataclass(frozen=True)
class Reading:
    """`outlines` and `decisions` have one entry for each row of `findings`, which has the best first.

    A finding that the search for masses made has no decisions: its row is all NaN.
    """

    scan: Scan
    lungs: Lungs | None
    model_version: str
    threshold: float
    scores: pd.DataFrame
    findings: pd.DataFrame
    outlines: list[Outline]
    decisions: pd.DataFrame
    search_cautions: tuple[str, ...] = ()
    """What this search left out, whatever the scan."""

    @cached_property
    def cautions(self) -> tuple[str, ...]:
        return (*self.search_cautions, *scan_cautions(self.scan, self.lungs))

    def record(self, source: str = "") -> Record:
        return Record(
            seriesuid=self.scan.seriesuid,
            source=source,
            status="read",
            cautions="; ".join(self.cautions),
            findings=len(self.findings),
            model=self.model_version,
            threshold=self.threshold,
            top_probability=float(self.scores.probability.max()) if len(self.scores) else None,
            **describe_scan(self.scan, self.lungs),
        )


def describe_findings(marks: pd.DataFrame, outlines: list[Outline], scan: Scan, lungs: Lungs | None) -> pd.DataFrame:
    """The rows of `findings.csv`, from those of `scores.csv` that lie above the threshold."""
    points: Array = marks[XYZ].to_numpy(float)
    return marks.assign(
        slice=np.clip(np.rint(scan.world_to_voxel(points)[:, 2]), 0, scan.size[2] - 1),
        side=lungs.sides(points) if lungs else "unknown",
        diameter_mm=[round(outline.diameter_mm, 1) for outline in outlines],
        volume_mm3=[round(outline.volume_mm3, 1) for outline in outlines],
        mean_hu=[round(outline.mean_hu) for outline in outlines],
        finding=np.arange(len(outlines)) + 1,
        long_axis_mm=[round(outline.long_axis_mm, 1) for outline in outlines],
        short_axis_mm=[round(outline.short_axis_mm, 1) for outline in outlines],
        type=[outline.type for outline in outlines],
        image_number=_image_numbers(scan, outlines),
    ).astype(FINDING_TYPES)


def nodule_or_mass(long_axis_mm: float) -> str:
    return "mass" if long_axis_mm > MASS_MM else "nodule"


def world_to_frames(scan: Scan) -> Array:
    """The affine from LPS millimetres to the files' own column and row, and the place in `dicom_frames`."""
    frames = scan.dicom_frames
    step = (frames[-1].position - frames[0].position) / (len(frames) - 1)
    return np.linalg.inv(np.vstack([np.column_stack([frames[0].steps, step, frames[0].position]), [0, 0, 0, 1]]))


def largest_frame(scan: Scan, outline: Outline) -> int:
    """The place in `dicom_frames` of the image on which the lesion is largest. A coronal series has coronal images."""
    to_frames = world_to_frames(scan)
    along = np.rint(to_frames[2] @ outline.mask.affine)
    if along[2]:
        return round(to_frames[2] @ [*outline.long_axis[0], 1])
    axis = 0 if along[0] else 1
    areas = outline.mask.values.sum(axis=(0, 1 + axis))
    largest = np.flatnonzero(areas == areas.max())
    return int(along[3] + along[axis] * largest[len(largest) // 2])


def _image_numbers(scan: Scan, outlines: list[Outline]) -> list[int]:
    """As a PACS shows them. Images without numbers of their own count from 1, a volume file's from the feet."""
    frames = scan.dicom_frames
    if not frames:
        return [outline.slice + 1 for outline in outlines]
    numbers = [
        frame.index + 1 if "PerFrameFunctionalGroupsSequence" in frame.header else frame.number for frame in frames
    ]
    if len(set(numbers)) == 1:
        numbers = list(range(1, len(frames) + 1))
    return [numbers[largest_frame(scan, outline)] for outline in outlines]
