"""The outlines as a DICOM segmentation: one segment for each finding, on the source images' own pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import highdicom
import numpy as np
from highdicom.color import CIELabColor
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import CTImageStorage
from pydicom.valuerep import format_number_as_ds

from lungfusion import __version__
from lungfusion.findings.reading import Reading, nodule_or_mass, world_to_frames
from lungfusion.reports.source import Source, frame_number, lesion_code
from lungfusion.scans.dicom import Frame
from lungfusion.scans.scan import Array, Scan, Volume

COLOURS = {"nodule": CIELabColor(78, 19, 71), "mass": CIELabColor(58, 63, 40)}  # amber and red


@dataclass(frozen=True)
class Section:
    """A segment on one source image, from a row and a column on."""

    row: int
    column: int
    pixels: Array


def build_segmentation(reading: Reading, masks: Sequence[Volume], source: Source) -> Dataset:
    """highdicom would search every image for every segment, which takes minutes for hundreds of them.

    So it lays out the frames for images of one pixel, and the real pixels then take their place.
    """
    frames: tuple[Frame, ...] = reading.scan.dicom_frames
    sections = dict(_sections(reading.scan, masks))
    places = sorted({place for _, place in sections})
    planes = {place: plane for plane, place in enumerate(places)}
    present = np.zeros((len(places), 1, 1, len(masks)), bool)
    for number, place in sections:
        present[planes[place], 0, 0, number - 1] = True
    segmentation = highdicom.seg.Segmentation(
        source_images=_one_pixel_images(source, frames, places),
        pixel_array=present,
        segmentation_type=highdicom.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=[_describe(finding, reading, source) for finding in reading.findings.itertuples()],
        device_serial_number="0",
        content_label="LUNG_LESIONS",
        **source.document("outlines", 901),
    )
    order = _refer_to_sources(segmentation, source, frames)
    segmentation.Rows, segmentation.Columns = shape = (frames[0].header.Rows, frames[0].header.Columns)
    segmentation.PixelData = _packed([sections[each] for each in order], shape)
    segmentation.SegmentsOverlap = "NO"
    segmentation.ContentCreatorName = ""  # DCMTK warns if it is absent
    for item in (*segmentation.DimensionOrganizationSequence, *segmentation.DimensionIndexSequence):
        item.DimensionOrganizationUID = source.uid("dimensions")
    return segmentation


def _sections(scan: Scan, masks: Sequence[Volume]) -> Iterator[tuple[tuple[int, int], Section]]:
    """By segment number and place in `dicom_frames`. Where steps vary, an image gets the section nearest to it."""
    to_frames, frames = world_to_frames(scan), scan.dicom_frames
    true_places = np.array([[*frame.position, 1] for frame in frames]) @ to_frames[2]
    misses = np.abs(true_places - np.arange(len(frames)))
    own = {id(frames[place]): place for place in np.argsort(-misses, kind="stable").tolist()}
    for number, mask in enumerate(masks, 1):
        stored = Volume(mask.values, np.rint(to_frames @ mask.affine)).upright()  # turned back as the files lie
        column, row, first = stored.affine[:3, 3].astype(int).tolist()
        planes = {place: pixels for place, pixels in enumerate(stored.values, first) if pixels.any()}
        on_images = [place for place in planes if own[id(frames[place])] == place]
        for place in on_images or [min(planes, key=misses.__getitem__)]:
            yield (number, own[id(frames[place])]), Section(row, column, planes[place])


def _one_pixel_images(source: Source, frames: Sequence[Frame], places: Sequence[int]) -> list[Dataset]:
    """A plain CT image for each of these frames, also of an enhanced file, with its place as its UID."""
    steps = frames[0].steps
    spacing = np.linalg.norm(steps, axis=0)
    normal = np.cross(*(steps / spacing).T)
    gap = (frames[-1].position - frames[0].position) @ normal / (len(frames) - 1)
    orientation = _decimals((steps / spacing).T.ravel())
    images: list[Dataset] = []
    for place in places:
        image = source.image(place) if images else source.images([place])[0]
        image.SOPClassUID, image.SOPInstanceUID = CTImageStorage, str(place)
        image.FrameOfReferenceUID, image.Rows, image.Columns = source.study.FrameOfReferenceUID, 1, 1
        image.ImagePositionPatient, image.ImageOrientationPatient = _decimals(frames[place].position), orientation
        images.append(image)
    images[0].Modality, images[0].PixelSpacing = "CT", _decimals(spacing[::-1])
    images[0].SliceThickness = images[0].SpacingBetweenSlices = format_number_as_ds(round(float(gap), 8))
    for keyword in ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"):
        if frames[0].header.get(keyword):
            images[0].add(frames[0].header[keyword])
    return images


def _decimals(values: Array) -> list[str]:
    return [format_number_as_ds(round(value, 10)) for value in values.tolist()]


def _describe(finding: Any, reading: Reading, source: Source) -> highdicom.seg.SegmentDescription:
    name, uid = source.tracking(finding.finding)
    return highdicom.seg.SegmentDescription(
        segment_number=finding.finding,
        segment_label=name,
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=lesion_code(finding.long_axis_mm),
        algorithm_type=highdicom.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "lungfusion", codes.DCM.ArtificialIntelligence, __version__, parameters={"model": reading.model_version}
        ),
        tracking_id=name,
        tracking_uid=uid,
        anatomic_regions=[codes.SCT.Lung],
        display_color=COLOURS[nodule_or_mass(finding.long_axis_mm)],
    )


def _refer_to_sources(segmentation: Dataset, source: Source, frames: Sequence[Frame]) -> list[tuple[int, int]]:
    """Put the real images in the place of those of one pixel. Returns each frame's segment number and place."""
    order, references = [], {}
    for groups in segmentation.PerFrameFunctionalGroupsSequence:
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        place = int(reference.ReferencedSOPInstanceUID)
        order.append((groups.FrameContentSequence[0].DimensionIndexValues[0], place))
        references[id(reference)] = (reference, place)  # the segments on one image share it
    for reference, place in references.values():
        reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = source.instances[place]
        if number := frame_number(frames[place]):
            reference.ReferencedFrameNumber = number
    series = []
    for instance in dict.fromkeys(source.instances):
        series.append(reference := Dataset())
        reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = instance
    segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence = series
    del segmentation.SourceImageSequence  # optional, and each frame names its own
    return order


def _packed(sections: Sequence[Section], shape: tuple[int, int]) -> bytes:
    """One bit a pixel. A frame starts where the last one ended, which may be within a byte."""
    rows, columns = shape
    packed = np.zeros(-(-len(sections) * rows * columns // 16) * 2, np.uint8)
    for frame, section in enumerate(sections):
        height, width = section.pixels.shape
        start, lead = divmod((frame * rows + section.row) * columns, 8)
        bits = np.zeros(lead + height * columns, bool)
        bits[lead:].reshape(height, columns)[:, section.column : section.column + width] = section.pixels
        part = np.packbits(bits, bitorder="little")
        packed[start : start + len(part)] |= part
    return packed.tobytes()
