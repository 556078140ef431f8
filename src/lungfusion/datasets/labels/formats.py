"""The label formats. Each is a module with `summarise` and `read`, which is imported when a file needs it."""

from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Literal

from lungfusion.datasets.labels.drawing import Structure, Summary
from lungfusion.datasets.labels.roles import Roles
from lungfusion.errors import InputError
from lungfusion.scans.scan import Scan

Format = Literal["image", "SEG", "RTSTRUCT", "segments", "markups"]
SLICER_SUFFIXES: dict[str, Format] = {".seg.nrrd": "segments", ".mrk.json": "markups", ".fcsv": "markups"}


@dataclass(frozen=True, eq=False)
class LabelFile:
    path: Path
    """As the user knows it, which may be inside an archive."""
    format: Format
    summary: Summary

    def read(self, location: Path, scan: Scan, roles: Roles) -> list[Structure]:
        """All but the structures to ignore. `location` is where the file is on disk."""
        if self.format in ("SEG", "RTSTRUCT") and scan.dicom_frames:
            self._require_same_space(location, scan)
        if scan.geometry == "disputed" and self.format not in ("image", "segments"):
            raise InputError(f"{self.path}: is ambiguous, since the scan's qform and sform disagree; save it with one")
        return _reader(self.format).read(location, scan, roles)

    def _require_same_space(self, location: Path, scan: Scan) -> None:
        header = scan.dicom_frames[0].header
        images = {str(frame.header.get("SOPInstanceUID")) for frame in scan.dicom_frames}
        if images & self.summary.images or header.get("SeriesInstanceUID") in self.summary.series - {""}:
            return
        if header.get("FrameOfReferenceUID") not in _reader(self.format).frames_of_reference(location) - {""}:
            raise InputError(
                f"{self.path}: was drawn on another series than {scan.seriesuid}, in another frame of reference; "
                "add that series, or move the file away"
            )


def summarise(location: Path, format: Format) -> Summary:
    return _reader(format).summarise(location)


def _reader(format: Format) -> ModuleType:
    match format:
        case "image":
            from lungfusion.datasets.labels import label_images

            return label_images
        case "SEG":
            from lungfusion.datasets.labels import dicom_seg

            return dicom_seg
        case "RTSTRUCT":
            from lungfusion.datasets.labels import rt_struct

            return rt_struct
        case "segments":
            from lungfusion.datasets.labels import slicer_segments

            return slicer_segments
        case "markups":
            from lungfusion.datasets.labels import slicer_markups

            return slicer_markups
