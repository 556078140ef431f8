"""Volumes in one file: NIfTI through nibabel, MetaImage and NRRD through SimpleITK."""

import errno
import re
import zlib
from pathlib import Path

import numpy as np

from lungfusion.errors import InputError
from lungfusion.scans.scan import Array, Grid, Volume
from lungfusion.scans.validation import check_geometry, check_size

SUFFIXES = (".nii.gz", ".nii", ".mhd", ".mha", ".nrrd")
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
MAX_HEADER_BYTES = 1 << 20
DATA_FILE = re.compile(rb"(?:ElementDataFile\s*[=:]|^data ?file\s*:)[ \t]*([^\r\n]*)", re.IGNORECASE | re.MULTILINE)


def volume_name(path: Path) -> str | None:
    """The file's name without its extensions, if it is a volume file."""
    return next((path.name[: -len(suffix)] for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def read_volume_file(path: Path) -> Volume:
    """The values as stored, upright. They are not yet checked to be Hounsfield units."""
    name = volume_name(path)
    if name is None:
        raise InputError(f"{path}: not a known format; give a DICOM folder or zip, or one of {', '.join(SUFFIXES)}")
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path")
    values, affine = _read_nifti(path) if ".nii" in path.name[len(name) :].lower() else _read_itk(path)
    if values.dtype.kind not in "iuf":
        raise InputError(f"{path}: holds colour or complex values; give the original CT")
    volume = Volume(values, affine)
    check_geometry(affine, volume.size, str(path))
    return volume.upright()


def _require_data_beside(path: Path) -> None:
    """A MetaImage or NRRD header may point only to files in its own folder."""
    with path.open("rb") as file:
        header = file.read(MAX_HEADER_BYTES)
    names = [name.decode(errors="replace").strip() for name in DATA_FILE.findall(header)]
    if not names and len(header) == MAX_HEADER_BYTES and not re.search(rb"\n\r?\n", header):
        raise InputError(f"{path}: its header does not end; the file is damaged, so export it again")
    for name in (name for name in names if name.upper() != "LOCAL"):
        if Path(name).name != name.removeprefix("./") or name.startswith("LIST") or re.search(r"[%\\\0~]", name):
            raise InputError(f"{path}: its header names data outside its own folder; keep one data file beside it")
        if len(name) > 255 or not (path.parent / name).is_file():
            raise InputError(f"{path}: its data file is missing; put the .raw or .zraw file beside the header")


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
        raise _damaged(path) from error


def _read_itk(path: Path) -> tuple[Array, Array]:
    import SimpleITK

    _require_data_beside(path)
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() == ".nrrd" else "MetaImageIO")
    try:
        reader.ReadImageInformation()
        check_size(
            (*reader.GetSize(), reader.GetNumberOfComponents())[: None if reader.GetDimension() > 2 else 2], str(path)
        )
        image = reader.Execute()
    except RuntimeError as error:
        raise _damaged(path) from error
    dimension = image.GetDimension()
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing())[:3, :3]
    affine[:3, 3] = image.GetOrigin()[:3]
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
