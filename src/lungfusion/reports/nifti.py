"""The outlines as one NIfTI label image, whose cost follows the lesions' size."""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import nibabel
import numpy as np

from lungfusion.scans.scan import Array, Scan, Volume
from lungfusion.scans.volume_files import RAS_TO_LPS

GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # deflate, with no name and no time
NO_EXTENSIONS = bytes(4)


def render_nifti(scan: Scan, masks: Sequence[Volume]) -> bytes:
    """A `.nii.gz` on the scan's grid, in which the masks have the values 1, 2 and so on."""
    empty = np.zeros(scan.hu.shape[1:], np.min_scalar_type(len(masks)))
    return _gzip(_header(scan, empty.dtype).binaryblock + NO_EXTENSIONS, _slices(scan, masks, empty), empty)


def _header(scan: Scan, dtype: np.dtype[np.integer]) -> nibabel.Nifti1Header:
    header, affine = nibabel.Nifti1Header(), RAS_TO_LPS @ scan.affine
    header.set_data_shape(scan.size)
    header.set_data_dtype(dtype)
    header.set_data_offset(len(header.binaryblock + NO_EXTENSIONS))
    header.set_xyzt_units("mm")
    header.set_intent("label")
    header.set_sform(affine, "scanner")
    # A qform cannot hold a gantry's tilt, and a reader that fell back on it would misplace the outlines.
    directions = affine[:3, :3] / scan.spacing
    header.set_qform(affine, "scanner" if np.allclose(directions.T @ directions, np.eye(3), atol=1e-3) else "unknown")
    return header


def _slices(scan: Scan, masks: Sequence[Volume], empty: Array) -> Iterator[Array]:
    """`empty` itself where there is no lesion."""
    sections = defaultdict(list)
    for number, mask in enumerate(masks, 1):
        i, j, first = scan.first_voxel(mask)
        for k, section in enumerate(mask.values, first):
            sections[k].append((number, np.s_[j : j + section.shape[0], i : i + section.shape[1]], section))
    for k in range(len(scan.hu)):
        labels = empty.copy() if k in sections else empty
        for number, box, section in sections.get(k, ()):
            labels[box][section] = number
        yield labels


def _gzip(header: bytes, slices: Iterable[Array], empty: Array) -> bytes:
    """Nothing refers back across a full flush, so the empty slice is compressed once and repeated."""
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)

    def deflate(content: bytes | memoryview) -> bytes:
        return compressor.compress(content) + compressor.flush(zlib.Z_FULL_FLUSH)

    parts, checksum, length = [GZIP_HEADER, deflate(header)], zlib.crc32(header), len(header)
    deflated_empty = deflate(empty.data)
    for labels in slices:
        parts.append(deflated_empty if labels is empty else deflate(labels.data))
        checksum, length = zlib.crc32(labels.data, checksum), length + labels.nbytes
    return b"".join([*parts, compressor.flush(), struct.pack("<II", checksum, length % 2**32)])
