"""Make one volume of DICOM slices. Their positions decide the geometry."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset

from lungfusion.errors import InputError
from lungfusion.locations import usable_cores
from lungfusion.scans.dicom_headers import PIXEL_DATA, frame_group, number, read_header, text
from lungfusion.scans.dicom_pixels import in_hounsfield_units, stored_values
from lungfusion.scans.image import DAMAGED, Image
from lungfusion.scans.passes import by_position, grouped
from lungfusion.scans.scan import Acquisition, Array, Scan
from lungfusion.scans.slice_steps import even_places, interpolated
from lungfusion.scans.validation import check_geometry, check_size
from lungfusion.scratch import scratch_folder

MAX_CONFLICTS = 2


@dataclass(frozen=True)
class Frame:
    """One slice: a file, or one frame of an enhanced file."""

    header: Dataset
    index: int
    number: int
    position: Array
    steps: Array
    """Millimetres in x, y, z to the next column and to the next row, shape (3, 2)."""


def read_series(images: Sequence[Image], name: str) -> Scan:
    """One pass of parallel slices, upright. Gantry tilt becomes a shear in the affine."""
    places = by_position(images)
    ordered, (rows, columns) = [place[0] for place in places], images[0].traits.shape
    positions = np.array([image.position for image in ordered])
    even, cautions = even_places(positions, name)
    size = (columns, rows, len(even))
    check_size(size, name)
    steps, affine = np.reshape(ordered[0].traits.steps, (2, 3)).T, np.eye(4)
    affine[:3] = np.column_stack([steps, (positions[-1] - positions[0]) / (len(even) - 1), positions[0]])
    check_geometry(affine, np.array(size), name)

    repeats = {image: row for row, place in enumerate(places) for image in place[1:]}
    hu, headers = _decode([*ordered, *repeats])
    if (
        sum(not np.array_equal(hu[own], hu[row]) for own, row in enumerate(repeats.values(), len(ordered)))
        > MAX_CONFLICTS
    ):
        raise InputError(f"{name}: holds several acquisitions that no header tells apart; export each on its own")
    frames = [
        Frame(header, image.frame, image.number, position, steps)
        for image, header, position in zip(ordered, headers, positions, strict=False)
    ]
    middle = frames[len(frames) // 2]
    return Scan(
        interpolated(hu[: len(ordered)], even),
        affine,
        patient_id=text(middle.header, "PatientID"),
        dicom_frames=tuple(frames[row] for row in np.rint(even).astype(int)),
        acquisition=_acquisition(middle),
        cautions=cautions,
    ).upright()


def _decode(images: Sequence[Image]) -> tuple[Array, list[Dataset]]:
    hu = np.empty((len(images), *images[0].traits.shape), np.int16)
    headers = [Dataset()] * len(images)

    def decode(rows: list[int]) -> None:
        path = Path(images[rows[0]].folder, images[rows[0]].name)
        try:
            header = read_header(path)
            values = stored_values(header, scratch / str(rows[0]))
            del header[PIXEL_DATA]
            for row in rows:
                hu[row], headers[row] = (
                    in_hounsfield_units(values[images[row].frame], header, images[row].frame),
                    header,
                )
        except OSError, MemoryError:
            raise
        except Exception as error:  # the libraries raise whatever the damage leads them to
            raise InputError(f"{path}: {DAMAGED}") from error

    with scratch_folder() as scratch, ThreadPoolExecutor(min(usable_cores(), 8)) as threads:
        list(threads.map(decode, grouped(range(len(images)), lambda row: (images[row].folder, images[row].name))))
    return hu, headers


def _acquisition(frame: Frame) -> Acquisition:
    header = frame.header
    thickness = number(frame_group(header, frame.index, "PixelMeasuresSequence"), "SliceThickness")
    kernel = text(frame_group(header, frame.index, "CTReconstructionSequence"), "ConvolutionKernel")
    return Acquisition(text(header, "Manufacturer").strip()[:64], kernel[:64], thickness if thickness > 0 else None)
