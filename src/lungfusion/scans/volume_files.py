"""Volumes in one file: NIfTI through nibabel, MetaImage and NRRD through SimpleITK."""

import errno
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from lungfusion.errors import InputError
from lungfusion.files import as_text
from lungfusion.scans.scan import Array, Grid, Volume
from lungfusion.scans.validation import check_geometry, check_size
from lungfusion.scratch import scratch_folder

SUFFIXES = (".nii.gz", ".nii", ".mhd", ".mha", ".nrrd")
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
MAX_HEADER_BYTES = 1 << 20
DATA_FILE = re.compile(rb"(?:ElementDataFile\s*[=:]|^data ?file\s*:)[ \t]*([^\r\n]*)", re.IGNORECASE | re.MULTILINE)
SPACING = re.compile(rb"^\s*(?:Element(?:Spacing|Size)\s*[=:]|(?:space ?directions|spacings)\s*:).*\d", re.I | re.M)
UNITS = re.compile(rb"^\s*(?:DistanceUnits\s*[=:]|(?:space ?)?units\s*:(?!=))(.*)", re.I | re.M)
MILLIMETRES = {"mm": 1.0, "millimeter": 1.0, "cm": 10.0, "centimeter": 10.0, "m": 1000.0, "meter": 1000.0, "um": 0.001}
SAME_PLACE_MM = 1.0


def volume_name(path: Path) -> str | None:
    """The file's name without its extensions, if it is a volume file."""
    return next((path.name[: -len(suffix)] for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def read_volume_file(path: Path) -> Volume:
    """The values as stored, upright. They are not yet checked to be Hounsfield units."""
    if volume_name(path) is None:
        raise InputError(f"{path}: not a known format; give a DICOM folder or zip, or one of {', '.join(SUFFIXES)}")
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path")
    values, affine = _read_nifti(path) if _is_nifti(path) else _read_itk(path)
    if values.dtype.kind not in "iuf":
        raise InputError(f"{path}: holds colour or complex values; give the original CT")
    volume = Volume(values, affine)
    check_geometry(affine, volume.size, str(path))
    return volume.upright()


def data_files(path: Path) -> list[Path]:
    """The files that a MetaImage or NRRD header points to. They must lie in its own folder."""
    header = b"" if _is_nifti(path) else _header(path)
    names = [os.fsdecode(name).strip() for name in DATA_FILE.findall(header)]
    if not names and len(header) == MAX_HEADER_BYTES and not re.search(rb"\n\r?\n", header):
        raise InputError(f"{path}: its header does not end; the file is damaged, so export it again")
    for name in (names := [name for name in names if name.upper() != "LOCAL"]):
        if Path(name).name != name.removeprefix("./") or name.startswith("LIST") or re.search(r"[%\\\0~]", name):
            raise InputError(f"{path}: its header names data outside its own folder; keep one data file beside it")
        if len(name) > 255 or not (path.parent / name).is_file():
            raise InputError(f"{path}: its data file is missing; put the .raw or .zraw file beside the header")
    return [path.parent / name for name in names]


def placements_disagree(path: Path) -> bool:
    """Whether a NIfTI file's qform puts it elsewhere than its sform does."""
    if not _is_nifti(path):
        return False
    import nibabel

    header: Any = nibabel.load(path).header
    if not header["sform_code"] or not header["qform_code"]:
        return False
    corners = np.array(list(product((0, 1), repeat=3))) * header.get_data_shape()[:3]
    try:
        difference = header.get_sform() - header.get_qform()
    except ValueError:  # not a rotation, so no reader can use it
        return False
    return bool(np.abs(corners @ difference[:3, :3].T + difference[:3, 3]).max() > SAME_PLACE_MM)


def _is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_HEADER_BYTES)


def _millimetres(path: Path) -> float:
    """In one of the header's units. ITK takes any unit for millimetres, and makes up a spacing that is missing."""
    header = _header(path)
    if not SPACING.search(header):
        raise InputError(f"{path}: its header gives no spacing; convert it from DICOM again, with its geometry")
    line = UNITS.search(header)
    units = {unit.decode().lower().removesuffix("s") for unit in re.findall(rb"[A-Za-z]+", line[1] if line else b"")}
    if len(units) > 1 or not units <= MILLIMETRES.keys():
        raise InputError(f"{path}: its header has an unknown unit of length, or several; save it in millimetres")
    return MILLIMETRES[units.pop()] if units else 1.0


@contextmanager
def _name_for_itk(path: Path) -> Iterator[str]:
    """SimpleITK ends the process on a name that is not UTF-8, so such a file is read through a link."""
    beside = data_files(path)
    if as_text(path) == str(path):
        yield str(path)
        return
    with scratch_folder() as folder:
        for file in beside:
            (folder / file.name).symlink_to(file.absolute())
        (link := folder / f".volume{path.suffix}").symlink_to(path.absolute())
        yield str(link)


def _damaged(path: Path) -> InputError:
    return InputError(f"{path}: is truncated or damaged; copy or export it again")


def _read_nifti(path: Path) -> tuple[Array, Array]:
    import nibabel
    from nibabel.filebasedimages import ImageFileError
    from nibabel.openers import ImageOpener
    from nibabel.spatialimages import HeaderDataError

    try:
        image = nibabel.load(path, mmap=False)
        assert isinstance(image, nibabel.Nifti1Image)
        check_size(image.shape, str(path))
        header = image.header
        if not header["sform_code"] and not header["qform_code"]:
            raise InputError(f"{path}: has no orientation (sform and qform are unset); convert it from DICOM again")
        millimetres = {"meter": 1000.0, "micron": 0.001}.get(header.get_xyzt_units()[0], 1.0)
        with ImageOpener(str(path)) as file:
            values = np.asarray(type(image).from_stream(file.fobj).dataobj).reshape(image.shape[:3], order="F").T
            file.read(MAX_HEADER_BYTES)  # gzip verifies its checksum only at the end
        return values, np.diag([millimetres] * 3 + [1.0]) @ RAS_TO_LPS @ image.affine
    except InputError:
        raise
    except (
        ImageFileError,
        HeaderDataError,
        OSError,
        EOFError,
        ValueError,
        KeyError,
        OverflowError,
        zlib.error,
    ) as error:
        if isinstance(error, OSError) and error.errno:  # the disk's fault, and not the file's
            raise
        raise _damaged(path) from error


def _read_itk(path: Path) -> tuple[Array, Array]:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() == ".nrrd" else "MetaImageIO")
    try:
        with _name_for_itk(path) as name:
            reader.SetFileName(name)
            reader.ReadImageInformation()
            size = (*reader.GetSize(), reader.GetNumberOfComponents())
            check_size(size[: None if reader.GetDimension() > 2 else 2], str(path))
            millimetres = _millimetres(path)
            image = reader.Execute()
    except RuntimeError as error:
        raise _damaged(path) from error
    dimension = image.GetDimension()
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing())[:3, :3]
    affine[:3, 3] = image.GetOrigin()[:3]
    affine[:3] *= millimetres
    return SimpleITK.GetArrayFromImage(image).reshape(image.GetSize()[2::-1]), affine


def write_volume_file(path: Path, volume: Grid) -> None:
    """Write a volume with orthogonal axes in the format that the name gives."""
    import SimpleITK

    image = SimpleITK.GetImageFromArray(volume.voxels)
    image.SetSpacing(volume.spacing.tolist())
    image.SetDirection((volume.affine[:3, :3] / volume.spacing).ravel().tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    try:
        SimpleITK.WriteImage(image, str(path))
    except RuntimeError as error:
        raise OSError(errno.EIO, "cannot be written", str(path)) from error
