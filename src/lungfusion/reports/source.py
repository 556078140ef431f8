"""What the DICOM segmentation and the structured report share: the images that they refer to, UIDs and codes."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import UID, CTImageStorage, EnhancedCTImageStorage, generate_uid

from lungfusion import __version__
from lungfusion.files import hash_values
from lungfusion.findings.reading import Reading, nodule_or_mass
from lungfusion.reports.headers import UTF_8, patient_and_study
from lungfusion.scans.dicom import Frame
from lungfusion.scans.dicom_headers import text
from lungfusion.tables import XYZ

LESION_CODES = {"nodule": codes.SCT.Nodule, "mass": codes.SCT.Mass}


@dataclass(frozen=True)
class Source:
    study: Dataset
    """The patient, the study and the series, with every field that a derived object needs."""
    instances: list[tuple[str, str]]
    """The SOP class and instance of each of the scan's `dicom_frames`."""
    digest: str
    """Of the scan, the model, and which candidates are findings."""

    def uid(self, name: str) -> str:
        """The same for the same input and model, so that a PACS does not store a retry twice."""
        return generate_uid(entropy_srcs=[self.digest, name])

    def tracking(self, finding: int) -> tuple[str, str]:
        """The name and the UID by which both documents know a finding."""
        return f"Finding {finding}", self.uid(f"finding {finding}")

    def image(self, place: int) -> Dataset:
        """A header for one of the scan's frames, from which highdicom may copy."""
        image = Dataset()
        image.SOPClassUID, image.SOPInstanceUID = self.instances[place]
        image.StudyInstanceUID, image.SeriesInstanceUID = self.study.StudyInstanceUID, self.study.SeriesInstanceUID
        return image

    def images(self, places: Sequence[int]) -> list[Dataset]:
        """One header for each file among these frames. The first also describes the patient and the study."""
        images = [self.image(place) for place in {self.instances[place]: place for place in places}.values()]
        for element in self.study:
            if element.tag not in images[0]:
                images[0].add(element)
        return images

    def document(self, name: str, series_number: int) -> dict[str, Any]:
        """highdicom's arguments for a new series of one instance."""
        return {
            "series_instance_uid": self.uid(f"{name} series"),
            "sop_instance_uid": self.uid(name),
            "series_number": series_number,
            "instance_number": 1,
            "series_description": f"Lung {name} (research use only)",
            "manufacturer": "lungfusion",
            "manufacturer_model_name": "lungfusion",
            "software_versions": __version__,
            "specific_character_set": UTF_8,
        }


def describe_source(reading: Reading) -> Source:
    """Raises `ValueError` if the images cannot be told apart, so that nothing can refer to them."""
    scan = reading.scan
    frames: tuple[Frame, ...] = scan.dicom_frames
    instances = [(_class_uid(frame), _instance_uid(frame.header)) for frame in frames]
    named = {(uid, frame.index) for (_, uid), frame in zip(instances, frames, strict=True) if uid}
    if len(named) < len(set(map(id, frames))):
        raise ValueError("each image needs a SOPInstanceUID of its own")
    study = study_of(frames)
    images = (study.StudyInstanceUID, study.SeriesInstanceUID, study.PatientID, instances)
    voxels = (scan.affine.round(3).tolist(), zlib.crc32(np.ascontiguousarray(scan.hu).data))
    model = (__version__, reading.model_version, reading.threshold, reading.cautions)
    # Scores and outlines differ in their last digits from one processor or number of threads to the next.
    candidates = reading.findings[XYZ].to_numpy(float)[reading.decisions.notna().all(axis=1).to_numpy()]
    found = (len(reading.findings), sorted(np.rint(candidates).astype(int).tolist()))
    return Source(study, instances, hash_values(images, voxels, model, found))


def study_of(frames: Sequence[Frame]) -> Dataset:
    """The patient, the study and the series. A UID that is missing is derived from those of the images."""
    study = patient_and_study(frames[0].header)
    if len({text(frame.header, "SeriesInstanceUID") for frame in frames}) > 1 or not study.get("SeriesInstanceUID"):
        study.SeriesInstanceUID = generate_uid(entropy_srcs=[_instance_uid(frame.header) for frame in frames])
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        if not study.get(keyword):
            setattr(study, keyword, generate_uid(entropy_srcs=[keyword, str(study.SeriesInstanceUID)]))
    return study


def _class_uid(frame: Frame) -> str:
    """An anonymiser may have hashed or removed it."""
    if (own := UID(text(frame.header, "SOPClassUID"))).type:
        return str(own)
    return EnhancedCTImageStorage if frame_number(frame) else CTImageStorage


def _instance_uid(header: Dataset) -> str:
    return str(header.get("SOPInstanceUID") or header.file_meta.get("MediaStorageSOPInstanceUID") or "")


def frame_number(frame: Frame) -> int | None:
    """A reference gives it only for an enhanced file."""
    return frame.index + 1 if "PerFrameFunctionalGroupsSequence" in frame.header else None


def lesion_code(long_axis_mm: float) -> Code:
    return LESION_CODES[nodule_or_mass(long_axis_mm)]
