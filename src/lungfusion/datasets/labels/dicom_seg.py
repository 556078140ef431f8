"""DICOM segmentations: binary, fractional or a label map. highdicom decodes their frames."""

from collections import defaultdict
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset

from lungfusion.datasets.labels.drawing import Structure, Summary, refusing_damage
from lungfusion.datasets.labels.roles import Roles, Title
from lungfusion.datasets.labels.sections import Section, stacked
from lungfusion.errors import InputError
from lungfusion.scans.dicom_headers import frame_group, number, read_header, text
from lungfusion.scans.lesion import cropped
from lungfusion.scans.scan import Array, Scan, Volume
from lungfusion.scans.validation import check_size

KIND = "a DICOM segmentation with positions"


def summarise(path: Path) -> Summary:
    with refusing_damage(path, KIND):
        header = read_header(path, defer_size=1 << 16)
        series = header.get("ReferencedSeriesSequence") or []
        sources = [
            source
            for groups in header.PerFrameFunctionalGroupsSequence
            for derivation in groups.get("DerivationImageSequence") or []
            for source in derivation.get("SourceImageSequence") or []
        ] or [source for each in series for source in each.get("ReferencedInstanceSequence") or []]
        return Summary(
            list(_titles(header).values()),
            frozenset(text(source, "ReferencedSOPInstanceUID") for source in sources),
            frozenset(text(each, "SeriesInstanceUID") for each in series),
            by_model=text(header, "Manufacturer") == "lungfusion",
        )


def frames_of_reference(path: Path) -> set[str]:
    return {text(read_header(path, defer_size=1 << 16), "FrameOfReferenceUID")}


def read(path: Path, scan: Scan, roles: Roles) -> list[Structure]:
    with refusing_damage(path, KIND):
        header = read_header(path)
        check_size((header.Columns, header.Rows, 1), str(path))
        by_number = {segment: roles.of(title, path) for segment, title in _titles(header).items()}
        wanted = {segment for segment, role in by_number.items() if role.use != "ignore"}
        steps = _steps(header, 0)
        spacing = number(frame_group(header, 0, "PixelMeasuresSequence"), "SpacingBetweenSlices")
        return [
            Structure(by_number[segment], segment, stacked(sections, steps, scan, path, abs(spacing)))
            for segment, sections in sorted(_sections(header, wanted, path).items())
        ]


def _titles(header: Dataset) -> dict[int, Title]:
    def meaning(segment: Dataset, sequence: str) -> str:
        return " ".join(text(code, "CodeMeaning") for code in segment.get(sequence) or [])

    return {
        int(segment.SegmentNumber): Title(
            text(segment, "SegmentLabel"),
            meaning(segment, "SegmentedPropertyTypeCodeSequence"),
            meaning(segment, "SegmentedPropertyCategoryCodeSequence"),
        )
        for segment in header.SegmentSequence
        if int(segment.SegmentNumber) != 0  # a label map's background
    }


def _steps(header: Dataset, frame: int) -> Array:
    orientation = np.array(frame_group(header, frame, "PlaneOrientationSequence").ImageOrientationPatient, float)
    spacing = np.array(frame_group(header, frame, "PixelMeasuresSequence").PixelSpacing, float)
    return orientation.reshape(2, 3).T * spacing[::-1]


def _sections(header: Dataset, wanted: set[int], path: Path) -> dict[int, list[Section]]:
    """A frame at a time: all of them at once may be gigabytes."""
    frames, steps = len(header.PerFrameFunctionalGroupsSequence), _steps(header, 0)
    if frames != number(header, "NumberOfFrames", 1):
        raise EOFError
    image = highdicom.Image.from_dataset(header, copy=False)
    image.get_stored_frame(frames)  # the last is the first to be lost
    is_map = header.SegmentationType == "LABELMAP"
    half = number(header, "MaximumFractionalValue", 1) / 2 if header.SegmentationType == "FRACTIONAL" else 0
    sections = defaultdict(list)
    for frame in range(frames):
        own = 0 if is_map else int(frame_group(header, frame, "SegmentIdentificationSequence").ReferencedSegmentNumber)
        if not is_map and own not in wanted:
            continue
        if not np.allclose(_steps(header, frame), steps, atol=1e-3):
            raise InputError(f"{path}: its frames differ in orientation or spacing; save it on the scan's own grid")
        pixels = image.get_stored_frame(frame + 1)
        origin = np.array(frame_group(header, frame, "PlanePositionSequence").ImagePositionPatient, float)
        for segment in wanted.intersection(np.unique(pixels).tolist()) if is_map else [own]:
            if (inside := pixels == segment if is_map else pixels > half).any():
                box = cropped(Volume(inside[None], np.eye(4)))
                sections[segment].append(Section(origin + steps @ box.affine[:2, 3], box.values[0].copy()))
    return sections
