"""Findings as a DICOM structured report (TID 1500), with one group for each segment of the segmentation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from lungfusion import __version__
from lungfusion.findings.outline import Outline
from lungfusion.findings.reading import Reading, largest_frame, world_to_frames
from lungfusion.reports.source import Source, frame_number, lesion_code
from lungfusion.scans.scan import Array, Scan

OWN_SCHEME = "99LUNGFUSION"
DEVICE_UID = generate_uid(entropy_srcs=["lungfusion"])
SIDES = {"left": codes.SCT.Left, "right": codes.SCT.Right}
LESION_TYPE = Code("lesion-type", OWN_SCHEME, "Lesion type")
CAUTION = Code("caution", OWN_SCHEME, "Caution")
TYPES = {  # RadLex's codes for these all say "nodule", which a mass is not
    "solid": Code("solid", OWN_SCHEME, "Solid"),
    "part_solid": Code("part_solid", OWN_SCHEME, "Part-solid"),
    "ground_glass": codes.DCM.GroundGlassOpacity,
    "calcified": codes.SCT.Calcified,
}
CONTAINS = sr.RelationshipTypeValues.CONTAINS


def build_structured_report(reading: Reading, source: Source, segmentation: Dataset | None) -> Dataset:
    """`segmentation` is None if there are no findings."""
    scan = reading.scan
    algorithm = sr.AlgorithmIdentification("lungfusion", __version__, parameters=[reading.model_version])
    places = [largest_frame(scan, outline) for outline in reading.outlines]
    groups: list[Any] = []
    if segmentation is None:
        groups.append(_no_findings(source, algorithm))
    else:
        for finding, outline, place in zip(reading.findings.itertuples(), reading.outlines, places, strict=True):
            groups.append(_group(finding, source, segmentation, algorithm))
            _add_coordinates(groups[-1], outline, scan, source, place)
    observer = sr.DeviceObserverIdentifyingAttributes(uid=DEVICE_UID, name="lungfusion")
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(codes.DCM.Device, observer)
        ),
        procedure_reported=codes.LN.CTUnspecifiedBodyRegion,
        imaging_measurements=groups[:1],
        # Under the usual title OHIF shows only marks on images, and fails if there are none. It shows this one as text.
        title=codes.DCM.OncologyMeasurementReport if segmentation is None else codes.DCM.ImagingMeasurementReport,
    )[0]
    images = source.images(sorted(places) or [0])
    report.ContentSequence.insert(len(report.ContentSequence) - 1, _image_library(images))
    for caution in reading.cautions:
        item = sr.TextContentItem(CAUTION, f"{caution}.", relationship_type=CONTAINS)
        report.ContentSequence.insert(len(report.ContentSequence) - 2, item)
    document = sr.ComprehensiveSR(
        evidence=images if segmentation is None else [*images, segmentation],
        content=report,
        is_complete=True,
        coding_schemes=[CodingSchemeIdentificationItem(OWN_SCHEME, name="lungfusion's own codes")],
        **source.document("findings", 900),
    )
    # highdicom copies and searches the content that it is given, which is half the work of a long report.
    document.ContentSequence[-1].ContentSequence.extend(group[0] for group in groups[1:])
    return document


def _no_findings(source: Source, algorithm: sr.AlgorithmIdentification) -> sr.MeasurementsAndQualitativeEvaluations:
    """In words, because OHIF fails on a number that has no place on an image."""
    summary = sr.QualitativeEvaluation(
        codes.DCM.CADProcessingAndFindingsSummary, codes.DCM.AllAlgorithmsSucceededWithoutFindings
    )
    tracking = sr.TrackingIdentifier(uid=source.uid("summary"), identifier="No findings")
    return sr.MeasurementsAndQualitativeEvaluations(tracking, algorithm_id=algorithm, qualitative_evaluations=[summary])


def _group(
    finding: Any, source: Source, segmentation: Dataset, algorithm: sr.AlgorithmIdentification
) -> sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    measurements = [
        (codes.SCT.LongAxis, finding.long_axis_mm, codes.UCUM.Millimeter),
        (codes.SCT.ShortAxis, finding.short_axis_mm, codes.UCUM.Millimeter),
        (codes.SCT.Diameter, finding.diameter_mm, codes.UCUM.Millimeter),
        (codes.SCT.Volume, finding.volume_mm3, codes.UCUM.CubicMillimeter),
        (codes.DCM.MeanAttenuationCoefficient, finding.mean_hu, codes.UCUM.HounsfieldUnit),
        (codes.DCM.CertaintyOfFinding, round(100 * finding.probability, 6), codes.UCUM.Percent),
    ]
    name, uid = source.tracking(finding.finding)
    return sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(uid=uid, identifier=name),
        referenced_segment=sr.ReferencedSegment(
            segmentation.SOPClassUID,
            segmentation.SOPInstanceUID,
            finding.finding,
            source_series=sr.SourceSeriesForSegmentation(source.study.SeriesInstanceUID),
        ),
        finding_type=lesion_code(finding.long_axis_mm),
        finding_sites=[sr.FindingSite(codes.SCT.Lung, laterality=SIDES.get(finding.side))],
        algorithm_id=algorithm,
        measurements=[sr.Measurement(name, float(value), unit) for name, value, unit in measurements],
        qualitative_evaluations=[sr.QualitativeEvaluation(LESION_TYPE, TYPES[finding.type])],
    )


def _add_coordinates(group: Any, outline: Outline, scan: Scan, source: Source, place: int) -> None:
    """Infer each number from one mark on the source image: an axis from its line, and the others from a point.

    3D Slicer draws the segment. OHIF draws these marks, and fails on a number that has none or has anything else
    below it. They extend TID 1419, which is extensible; an image region instead would keep Slicer from the segment.
    """
    frame, to_frames = scan.dicom_frames[place], world_to_frames(scan)
    number = frame_number(frame)
    image = sr.SourceImageForRegion(*source.instances[place], [number] if number else None)

    def mark(points: Array) -> sr.CoordinatesForMeasurement:
        indices = points @ to_frames[:3, :3].T + to_frames[:3, 3]
        if len(points) > 1 and not np.allclose(indices[:, 2], place, atol=0.01):  # the images are not axial
            return centre
        pixels = (indices[:, :2] + 0.5).clip(0, [frame.header.Columns, frame.header.Rows])
        return sr.CoordinatesForMeasurement("POLYLINE" if len(points) > 1 else "POINT", pixels, image)

    centre = mark(outline.short_axis.mean(axis=0, keepdims=True))
    axes = {codes.SCT.LongAxis.value: mark(outline.long_axis), codes.SCT.ShortAxis.value: mark(outline.short_axis)}
    for item in group[0].ContentSequence:
        if isinstance(item, sr.NumContentItem):
            item.ContentSequence = sr.ContentSequence([axes.get(item.name.value, centre)])


def _image_library(images: Sequence[Dataset]) -> sr.ContainerContentItem:
    """OHIF needs one. highdicom's own reads fields that an enhanced file does not have."""
    group = sr.ContainerContentItem(codes.DCM.ImageLibraryGroup, relationship_type=CONTAINS)
    group.ContentSequence = sr.ContentSequence(
        [
            sr.ImageContentItem(codes.SCT.Source, image.SOPClassUID, image.SOPInstanceUID, relationship_type=CONTAINS)
            for image in images
        ]
    )
    library = sr.ContainerContentItem(codes.DCM.ImageLibrary, relationship_type=CONTAINS)
    library.ContentSequence = sr.ContentSequence([group])
    return library
