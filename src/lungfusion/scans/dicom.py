"""DICOM series. pydicom reads the headers, SimpleITK decodes the pixels, and positions decide the geometry."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_partial
from pydicom.misc import is_dicom
from pydicom.tag import Tag

from lungfusion.errors import InputError
from lungfusion.locations import usable_cores
from lungfusion.scans.scan import AIR_HU, Array, Scan
from lungfusion.scans.validation import check_geometry, check_size

SAME_POSITION_MM = 0.01
POSITION_TOLERANCE_MM = 0.1  # positions are often written with one or two decimals
MIN_SLICES = 3
PIXEL_DATA = 0x7FE00010
SERIES_UID = Tag("SeriesInstanceUID")
END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"


@dataclass(frozen=True)
class Frame:
    """One slice: a file, or one frame of an enhanced file."""

    path: Path
    header: pydicom.Dataset
    index: int
    number: int
    position: Array
    steps: Array
    """Millimetres in x, y, z to the next column and to the next row, shape (3, 2)."""
    rescale: tuple[float, float]


def find_series(files: Iterable[Path]) -> dict[str, list[Frame] | InputError]:
    """The slices of every CT series among `files`, by SeriesInstanceUID. Scouts and other files are passed over.

    A damaged file may have been a slice of any series in its folder, so each of those is its error instead.
    """
    series: dict[str, list[Frame]] = defaultdict(list)
    damaged: dict[Path, InputError] = {}
    for path in files:
        try:
            header = pydicom.dcmread(path, defer_size=4096)
            if header.get("Modality") == "CT" and _is_slice(header):
                series[str(header.SeriesInstanceUID)] += _frames(path, header)
            elif "Modality" not in header and "DirectoryRecordSequence" not in header:
                raise EOFError
        except Exception as error:  # pydicom raises whatever the damage leads it to
            if path.suffix.lower() == ".dcm" or not isinstance(error, InvalidDicomError):
                damaged.setdefault(path.parent, _damaged(path))
    found: dict[str, list[Frame] | InputError] = {}
    blamed = set()
    for uid, frames in sorted(series.items()):
        if len(frames) >= MIN_SLICES:
            folders = sorted({frame.path.parent for frame in frames} & set(damaged))
            found[uid] = damaged[folders[0]] if folders else frames
            blamed.update(folders)
    return found | {str(folder): error for folder, error in damaged.items() if folder not in blamed}


def series_of(path: Path) -> str | None:
    """A file's SeriesInstanceUID, from the start of its header alone. `find_series` reports any damage."""
    with suppress(Exception), path.open("rb") as file:
        return str(read_partial(file, lambda tag, *_: tag > SERIES_UID, specific_tags=[SERIES_UID]).SeriesInstanceUID)
    return None


def describe_contents(files: Iterable[Path]) -> str:
    """What there is instead, where `find_series` found nothing."""
    headers = (pydicom.dcmread(path, stop_before_pixels=True) for path in files if is_dicom(path))
    modalities = {str(header.get("Modality")) for header in headers}
    return "only 2D slices or scouts" if "CT" in modalities else "MR, not CT" if "MR" in modalities else "no CT series"


def _damaged(path: Path) -> InputError:
    return InputError(f"{path}: is a truncated or damaged DICOM file; copy or export the series again")


def _is_slice(header: pydicom.Dataset) -> bool:
    kind = header.SOPClassUID
    if "SECONDARY" in (header.get("ImageType") or ()) and not {"ImagePositionPatient", "NumberOfFrames"} & set(
        header.dir()
    ):
        return False  # a dose sheet or a screenshot
    if kind == pydicom.uid.SecondaryCaptureImageStorage:
        return "ImagePositionPatient" in header and "RescaleIntercept" in header
    return "CT Image Storage" in kind.name and "LOCALIZER" not in (header.get("ImageType") or ())


def _frames(path: Path, header: pydicom.Dataset) -> list[Frame]:
    def group(frame: pydicom.Dataset, sequence: str) -> pydicom.Dataset:
        for holder in (frame, *header.get("SharedFunctionalGroupsSequence", ())):
            if holder.get(sequence):
                return holder[sequence][0]
        return header

    frames = []
    for index, frame in enumerate(header.get("PerFrameFunctionalGroupsSequence") or [pydicom.Dataset()]):
        orientation = np.array(group(frame, "PlaneOrientationSequence").ImageOrientationPatient, float).reshape(2, 3)
        row_step, column_step = map(float, group(frame, "PixelMeasuresSequence").PixelSpacing)
        position = np.array(group(frame, "PlanePositionSequence").ImagePositionPatient, float).reshape(3)
        values = group(frame, "PixelValueTransformationSequence")
        rescale = (float(values.get("RescaleSlope", 1)), float(values.get("RescaleIntercept", 0)))
        number = int(header.get("InstanceNumber") or 0)
        frames.append(Frame(path, header, index, number, position, orientation.T * [column_step, row_step], rescale))
    _require_whole_pixels(path, header, len(frames))
    return frames


def _require_whole_pixels(path: Path, header: pydicom.Dataset, frames: int) -> None:
    """The decoder would fill a truncated slice with zeros, which are water, and say nothing."""
    pixels: Any = header.get_item(PIXEL_DATA, keep_deferred=True)
    expected = header.Rows * header.Columns * frames * header.BitsAllocated // 8
    if header.file_meta.TransferSyntaxUID.is_compressed:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 4096))
            whole = END_OF_FRAGMENTS in file.read()
    else:
        deflated = header.file_meta.TransferSyntaxUID.is_deflated
        whole = pixels.length >= expected and (deflated or path.stat().st_size >= pixels.value_tell + expected)
    known = header.SamplesPerPixel == 1 and header.BitsAllocated in (8, 16, 32) and header.PixelRepresentation in (0, 1)
    if pixels is None or not whole or not known or not 0 < header.BitsStored <= header.BitsAllocated:
        raise EOFError
    del header[PIXEL_DATA]


def read_series(frames: Sequence[Frame], name: str) -> Scan:
    """The series in Hounsfield units, upright. Gantry tilt becomes a shear in the affine."""
    ordered = _in_order(frames, name)
    first = ordered[0]
    size = (int(first.header.Columns), int(first.header.Rows), len(ordered))
    check_size(size, name)
    affine = np.eye(4)
    affine[:3] = np.column_stack([first.steps, _slice_step(ordered, name), first.position])
    check_geometry(affine, np.array(size), name)

    hu = np.empty(size[::-1], np.int16)
    by_file: dict[Path, list[int]] = defaultdict(list)
    for place, frame in enumerate(ordered):
        by_file[frame.path].append(place)
    first_rescale = {frame.path: frame.rescale for frame in frames if frame.index == 0}

    def decode(path: Path) -> None:
        try:
            image = SimpleITK.ReadImage(str(path), imageIO="GDCMImageIO")
            pixels = SimpleITK.GetArrayViewFromImage(image)
            for place in by_file[path]:
                hu[place] = _rescaled(pixels[ordered[place].index], ordered[place], first_rescale[path])
        except (RuntimeError, ValueError, IndexError, ZeroDivisionError) as error:
            raise _damaged(path) from error

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)  # it warns about the slice step, which we do not use
    with ThreadPoolExecutor(min(usable_cores(), 8)) as threads:
        list(threads.map(decode, by_file))
    patient = str(first.header.get("PatientID") or "")
    return Scan(hu, affine, str(first.header.SeriesInstanceUID), patient, tuple(ordered)).upright()


def _rescaled(pixels: Array, frame: Frame, applied: tuple[float, float]) -> Array:
    """The decoder applies a file's first rescale to all its frames, and leaves the padding in."""
    slope, intercept = frame.rescale
    if frame.rescale != applied:
        pixels = (pixels - applied[1]) / applied[0] * slope + intercept
    if isinstance(padding := frame.header.get("PixelPaddingValue"), int):
        padding_hu = padding * slope + intercept
        # Some scanners name 0 as padding, which would also blank real water.
        if padding_hu > 3000:
            pixels = np.where(pixels == padding_hu, AIR_HU, pixels)
    return pixels if pixels.dtype == np.int16 else np.clip(np.rint(pixels, dtype=np.float32), -32768, 32767)


def _in_order(frames: Sequence[Frame], name: str) -> list[Frame]:
    """Sorted along the slices' normal. Of two slices at one place, the lower InstanceNumber stays."""
    first = frames[0]
    for frame in frames:
        shapes = [(each.header.Rows, each.header.Columns) for each in (frame, first)]
        if shapes[0] != shapes[1] or not np.abs(frame.steps - first.steps).max() < 1e-3:
            raise InputError(f"{name}: slices of one series differ in size or orientation; keep one reconstruction")
    normal = np.cross(*first.steps.T)
    normal /= np.linalg.norm(normal) or 1
    ordered: list[Frame] = []
    for frame in sorted(frames, key=lambda frame: frame.position @ normal):
        if not ordered or (frame.position - ordered[-1].position) @ normal > SAME_POSITION_MM:
            ordered.append(frame)
        elif frame.number < ordered[-1].number:
            ordered[-1] = frame
    if len(ordered) < MIN_SLICES:
        raise InputError(f"{name}: its slices lie at {len(ordered)} positions, so it is 2D; give a whole series")
    return ordered


def _slice_step(ordered: Sequence[Frame], name: str) -> Array:
    positions = np.array([frame.position for frame in ordered])
    step = (positions[-1] - positions[0]) / (len(positions) - 1)
    drift = np.linalg.norm(positions - positions[0] - np.arange(len(positions))[:, None] * step, axis=1)
    if not drift.max() <= POSITION_TOLERANCE_MM:
        gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
        odd = np.abs(gaps - np.median(gaps)).argmax()
        raise InputError(
            f"{name}: slices are unevenly spaced or one is missing, with a step of {gaps[odd]:.3g} mm after "
            f"z = {positions[odd, 2]:.5g}, where {np.median(gaps):.3g} mm is usual; export the whole series again"
        )
    return step
