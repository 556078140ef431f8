"""Read DICOM headers, and judge each image on its own: is it a whole CT slice in Hounsfield units?"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.multival import MultiValue

from lungfusion.files import hash_values
from lungfusion.scans.image import DAMAGED, NOT_A_SLICE, Image, Traits, shared

PIXEL_DATA = 0x7FE00010
END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"
FIRST_GROUPS = (b"\2\0", b"\x08\0")  # how a file without a preamble starts
SLICE_NAME = re.compile(r"[^.]*\d[^.]*|[\d.]+")
PROJECTION = re.compile(r"(?<![A-Z])(MIPS?|MIN.?IP|MAX.?IP|MAXIMUM|MINIMUM|PROJECTION|VRT|RENDER)(?![A-Z])")
SPECTRAL_MAP = re.compile("MAT_SPECIFIC|MAT_FRACTIONAL|MAT_MODIFIED|EFF_ATOMIC_NUM|ELECTRON_DENSITY|VALUE_BASED")
REFORMAT = re.compile(r"(?<![A-Z])(REFORMATTED|MPR)(?![A-Z])")
HOUNSFIELD = re.compile("|HU|US|HOUNSFIELD.*")  # converters write US, for unspecified
PHASE_TAGS = (
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("FrameContentSequence", "TemporalPositionIdentifier"),
    ("CardiacSynchronizationSequence", "NominalPercentageOfCardiacPhase"),
    ("RespiratorySynchronizationSequence", "NominalPercentageOfRespiratoryPhase"),
    ("FrameContentSequence", "FrameAcquisitionNumber"),
    ("FrameContentSequence", "AcquisitionNumber"),
)


def read_images(folder: str, names: list[str]) -> list[Image]:
    """The images in these files of a folder. Files that are not DICOM have none."""
    return [image for name in names for image in _images(Path(folder, name), folder)]


def read_header(path: Path, *, defer_size: int | None = None) -> Dataset:
    """Also of a file without a preamble or a file meta group, as older archives write."""
    header = pydicom.dcmread(path, defer_size=defer_size, force=True)
    if not header.file_meta.get("TransferSyntaxUID"):
        implicit, little = header.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return header


def frame_group(header: Dataset, frame: int, sequence: str) -> Dataset:
    """An enhanced file keeps a frame's fields in a functional group, and a plain file at its top."""
    if own := header.get("PerFrameFunctionalGroupsSequence"):
        for holder in (own[frame], *header.get("SharedFunctionalGroupsSequence", ())):
            if holder.get(sequence):
                return holder[sequence][0]
    return header


def text(holder: Dataset, keyword: str) -> str:
    """Empty if the field is absent, empty or invalid."""
    with suppress(Exception):  # pydicom raises whatever the damage leads it to
        value = holder.get(keyword)
        return " ".join(map(str, value)) if isinstance(value, MultiValue) else "" if value is None else str(value)
    return ""


def number(holder: Dataset, keyword: str, default: float = 0) -> float:
    with suppress(ValueError):
        if np.isfinite(value := float(text(holder, keyword))):
            return value
    return default


def _images(path: Path, folder: str) -> list[Image]:
    traits, start = Traits("", "", "", is_ct=True, problem=DAMAGED), b""
    try:
        with path.open("rb") as file:
            start = file.read(132)
        if start[128:] != b"DICM" and start[:2] not in FIRST_GROUPS:
            is_blank = not start.strip(b"\0") and SLICE_NAME.fullmatch(path.name)  # as a copy that failed leaves it
            return [Image(folder, path.name, traits)] if is_blank or path.suffix.lower() == ".dcm" else []
        header = read_header(path, defer_size=4096)
        if "DirectoryRecordSequence" in header:
            return []
        patient, study = (text(header, key) for key in ("PatientID", "StudyInstanceUID"))
        traits = traits._replace(
            series=text(header, "SeriesInstanceUID").strip(),
            patient=patient and hash_values(patient)[:16],
            study=study and hash_values(study)[:16],
        )
        if modality := _other_modality(header):
            problem = f"holds {modality}, not CT; give a whole chest CT series"
            return [Image(folder, path.name, traits._replace(is_ct=False, problem=problem))]
        frames = len(header.get("PerFrameFunctionalGroupsSequence") or [None])
        if not _is_ct_image(header):
            return [Image(folder, path.name, traits._replace(problem=NOT_A_SLICE))]
        _require_whole_pixels(path, header, frames)
        return [_image(Image(folder, path.name, traits, frame), header) for frame in range(frames)]
    except Exception:  # pydicom raises whatever the damage leads it to
        by_chance = start[:2] in FIRST_GROUPS and path.suffix.lower() not in ("", ".dcm") and not traits.series
        return [] if by_chance else [Image(folder, path.name, traits)]


def _other_modality(header: Dataset) -> str:
    modality = text(header, "Modality")
    if modality == "CT" or "CT Image Storage" in _class_name(header):
        return "" if modality in ("CT", "", "OT") or not modality.isalpha() else _known(modality)
    if not modality and not _class_name(header):
        raise EOFError
    return _known(modality) if modality else _class_name(header)


def _known(modality: str) -> str:
    """Only a code may reach a message."""
    return modality if re.fullmatch("[A-Z]{2,8}", modality) else "another modality"


def _class_name(header: Dataset) -> str:
    """Empty for a class that an anonymiser has hashed."""
    kind = uid.UID(text(header, "SOPClassUID") or text(header.file_meta, "MediaStorageSOPClassUID"))
    return kind.name if kind.type else ""


def _is_ct_image(header: Dataset) -> bool:
    name = _class_name(header)
    if number(header, "SamplesPerPixel", 1) != 1 or text(header, "PhotometricInterpretation") == "PALETTE COLOR":
        return False
    if "Secondary Capture" in name:
        return "ImagePositionPatient" in header and "RescaleIntercept" in header
    return (not name or "CT Image Storage" in name) and "LOCALIZER" not in text(header, "ImageType")


def _require_whole_pixels(path: Path, header: Dataset, frames: int) -> None:
    """A decoder would fill a truncated slice with zeros, which are water, and say nothing."""
    pixels: Any = header.get_item(PIXEL_DATA, keep_deferred=True)
    expected = header.Rows * header.Columns * frames * header.BitsAllocated // 8
    if header.file_meta.TransferSyntaxUID.is_compressed:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 4096))
            whole = END_OF_FRAGMENTS in file.read()
    else:
        deflated = header.file_meta.TransferSyntaxUID.is_deflated
        whole = pixels.length >= expected and (deflated or path.stat().st_size >= pixels.value_tell + expected)
    known = header.BitsAllocated in (8, 16, 32) and header.PixelRepresentation in (0, 1)
    if pixels is None or not whole or not known or not 0 < header.BitsStored <= header.BitsAllocated:
        raise EOFError


def _image(image: Image, header: Dataset) -> Image:
    def group(sequence: str) -> Dataset:
        return frame_group(header, image.frame, sequence)

    try:
        orientation = np.array(group("PlaneOrientationSequence").ImageOrientationPatient, float).reshape(2, 3)
        steps = orientation * np.array(group("PixelMeasuresSequence").PixelSpacing, float).reshape(2, 1)[::-1]
        position = np.array(group("PlanePositionSequence").ImagePositionPatient, float).reshape(3)
        if not np.isfinite([*steps.ravel(), *position]).all() or not np.cross(*steps).any():
            raise ValueError
    except AttributeError, TypeError, ValueError:
        problem = "holds images without a position, an orientation or a pixel spacing; export the original CT series"
        return image._replace(traits=image.traits._replace(problem=problem))
    frame_type = group("CTImageFrameTypeSequence")
    kind = " ".join(text(frame_type, key) for key in ("ImageType", "FrameType", "VolumeBasedCalculationTechnique"))
    traits = image.traits._replace(
        problem=_derived_problem(kind.upper(), header, group("PixelValueTransformationSequence")),
        shape=(header.Rows, header.Columns),
        steps=tuple(steps.ravel().tolist()),
        is_reformat=bool(REFORMAT.search(kind.upper())),
        phase=tuple(number(group(sequence), keyword) for sequence, keyword in PHASE_TAGS),
        reconstruction=f"{text(group('CTReconstructionSequence'), 'ConvolutionKernel')} {kind}",
    )
    return image._replace(
        traits=shared(traits),
        position=tuple(position.tolist()),
        number=int(number(header, "InstanceNumber")),
        instance=text(header, "SOPInstanceUID"),
        time=text(header, "AcquisitionTime"),
    )


def _derived_problem(kind: str, header: Dataset, values: Dataset) -> str:
    description = "" if "ORIGINAL" in kind else text(header, "SeriesDescription").upper()
    if PROJECTION.search(f"{kind} {description}"):
        return "is a projection such as a MIP, on which nodules look larger; give the series that it was made from"
    if SPECTRAL_MAP.search(kind) or not HOUNSFIELD.fullmatch(text(values, "RescaleType").strip().upper()):
        return "is a spectral map, not CT in Hounsfield units; give the conventional series"
    return ""
