"""A DICOM file's pixels: as they are stored, and in Hounsfield units."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.pixels import pixel_array

from lungfusion.scans import jpeg_ls
from lungfusion.scans.dicom_headers import frame_group, number
from lungfusion.scans.scan import AIR_HU, Array

PIXEL_MODULE = (
    *("SamplesPerPixel", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
)
HIGH_PADDING_HU = 3000
DENSEST_BONE_HU = 2000


def stored_values(header: Dataset, scratch: Path) -> Array:
    """Shape (frames, rows, columns). `scratch` names a file that may be written."""
    # With nothing but the pixels before it, a decoder cannot rescale or invert them, or trip over another field.
    bare = Dataset({header[keyword].tag: header[keyword] for keyword in PIXEL_MODULE if keyword in header})
    bare.PhotometricInterpretation, bare.SamplesPerPixel = "MONOCHROME2", 1
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = syntax = header.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        values = pixel_array(bare)
    elif jpeg_ls.is_available(syntax):
        values = pixel_array(bare, decoding_plugin=jpeg_ls.PLUGIN)  # twice as fast as GDCM
    else:
        values = _decompressed(bare, scratch)
    return values.reshape(-1, header.Rows, header.Columns)


def _decompressed(bare: Dataset, scratch: Path) -> Array:
    import SimpleITK

    bare.SOPClassUID, bare.SOPInstanceUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "2.25.0"
    bare.save_as(scratch, enforce_file_format=True)
    try:
        return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(str(scratch), imageIO="GDCMImageIO"))
    finally:
        scratch.unlink()


def in_hounsfield_units(stored: Array, header: Dataset, frame: int) -> Array:
    rescale = frame_group(header, frame, "PixelValueTransformationSequence")
    slope, intercept = number(rescale, "RescaleSlope", 1) or 1, number(rescale, "RescaleIntercept")
    hu = stored * np.float32(slope) + np.float32(intercept)
    limits = [header.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    padding = np.array([each for each in limits if isinstance(each, int)], int).astype(stored.dtype)
    # Low padding is below air already. Some scanners name 0 as padding, which would also blank real water.
    if (padding * slope + intercept > HIGH_PADDING_HU).any():
        hu[(stored >= padding.min()) & (stored <= padding.max()) & (hu > DENSEST_BONE_HU)] = AIR_HU
    return np.rint(hu, out=hu).clip(-32768, 32767, out=hu)
