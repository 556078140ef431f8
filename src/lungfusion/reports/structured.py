"""Findings as a DICOM structured report (TID 1500) that references the source images."""

import io
import re
import warnings
from typing import Any

import highdicom
import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from lungfusion import __version__
from lungfusion.findings.measurement import Outline
from lungfusion.findings.reading import Reading
from lungfusion.scans.dicom import Frame

# A report must carry these, and they may be empty. De-identification removes them or leaves invalid values.
DATE = r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
COPIED_FIELDS = {
    **dict.fromkeys(["PatientID", "PatientName", "AccessionNumber", "StudyID", "ReferringPhysicianName"], ".*"),
    "PatientBirthDate": DATE,
    "PatientSex": "[MFO]",
    "StudyDate": DATE,
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d){0,2}(\.\d{1,6})?",
}
SIDES = {"left": codes.SCT.Left, "right": codes.SCT.Right}
PROBABILITY = Code("111012", "DCM", "Certainty of Finding")
FINDING_COUNT = Code("finding-count", "99LUNGFUSION", "Number of findings")


def render_structured_report(reading: Reading) -> bytes:
    frames: tuple[Frame, ...] = reading.scan.dicom_frames
    sources = list({id(frame.header): frame.header for frame in frames}.values())
    for keyword, valid in COPIED_FIELDS.items():
        if keyword not in sources[0] or not re.fullmatch(valid, str(sources[0].get(keyword))):
            setattr(sources[0], keyword, "")
    algorithm = sr.AlgorithmIdentification("lungfusion", __version__, parameters=[reading.model_version])
    groups: list[Any] = [
        _finding(number, finding, outline, frames, algorithm)
        for number, (finding, outline) in enumerate(
            zip(reading.findings.itertuples(), reading.outlines, strict=True), 1
        )
    ]
    count = sr.Measurement(FINDING_COUNT, len(groups), codes.UCUM.NoUnits)
    summary = sr.MeasurementsAndQualitativeEvaluations(
        _tracking("Summary"), algorithm_id=algorithm, measurements=[count]
    )
    observer = sr.DeviceObserverIdentifyingAttributes(uid=highdicom.UID(), name="lungfusion")
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(codes.DCM.Device, observer)
        ),
        procedure_reported=codes.LN.CTUnspecifiedBodyRegion,
        imaging_measurements=groups or [summary],
        title=codes.DCM.ImagingMeasurementReport,
    )
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # they would quote the patient's name
        highdicom.sr.ComprehensiveSR(
            evidence=sources,
            content=report[0],
            series_instance_uid=highdicom.UID(),
            series_number=900,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="lungfusion",
            series_description="Lung nodule findings (research use only)",
            specific_character_set="ISO_IR 192",
            is_complete=True,
        ).save_as(content)
    return content.getvalue()


def _tracking(name: str) -> sr.TrackingIdentifier:
    return sr.TrackingIdentifier(uid=highdicom.UID(), identifier=name)


def _finding(number: int, finding: Any, outline: Outline, frames: tuple[Frame, ...], algorithm: Any) -> Any:
    measurements = [
        (codes.SCT.Diameter, finding.diameter_mm, codes.UCUM.Millimeter),
        (codes.SCT.Volume, finding.volume_mm3, Code("mm3", "UCUM", "cubic millimeter")),
        (codes.DCM.AttenuationCoefficient, finding.mean_hu, Code("[hnsf'U]", "UCUM", "Hounsfield unit")),
        (PROBABILITY, 100 * finding.probability, Code("%", "UCUM", "percent")),
    ]
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=_tracking(f"Finding {number}"),
        referenced_region=_region(outline, frames),
        finding_type=codes.SCT.Nodule,
        finding_sites=[sr.FindingSite(codes.SCT.Lung, laterality=SIDES.get(finding.side))],
        algorithm_id=algorithm,
        measurements=[sr.Measurement(name, float(value), unit) for name, value, unit in measurements],
    )


def _region(outline: Outline, frames: tuple[Frame, ...]) -> sr.ImageRegion:
    """The outline on the nearest source slice, in pixels from its top left corner."""
    steps = frames[0].steps
    frame = min(frames, key=lambda each: abs((each.position - outline.centre) @ np.cross(*steps.T)))
    spacing = np.linalg.norm(steps, axis=0)
    centre = np.linalg.pinv(steps) @ (outline.centre - frame.position) + 0.5
    pixels = centre + outline.section(*(steps / spacing).T) / spacing
    header: Dataset = frame.header
    numbers = [frame.index + 1] if "PerFrameFunctionalGroupsSequence" in header else None
    source = sr.SourceImageForRegion(header.SOPClassUID, header.SOPInstanceUID, numbers)
    closed = np.vstack([pixels, pixels[:1]]).clip(0, [header.Columns, header.Rows])
    return sr.ImageRegion(sr.GraphicTypeValues.POLYLINE, closed, source)
