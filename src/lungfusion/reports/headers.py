"""Text from a scan's DICOM headers, which may be in any character set, de-identified or invalid."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydicom import DataElement, Dataset, config
from pydicom.multival import MultiValue
from pydicom.valuerep import DA

UTF_8 = "ISO_IR 192"
PATIENT_AND_STUDY_GROUPS = (0x0008, 0x0010, 0x0012, 0x0020, 0x0032, 0x0038)
# A report must carry these, and they may be empty. De-identification removes them or leaves invalid values.
DATE = r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
REQUIRED_FIELDS = {
    **dict.fromkeys(["PatientID", "PatientName", "AccessionNumber", "StudyID", "ReferringPhysicianName"], ".*"),
    "PatientBirthDate": DATE,
    "PatientSex": "[MFO]",
    "StudyDate": DATE,
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d){0,2}(\.\d{1,6})?",
}


@contextmanager
def without_warnings() -> Iterator[None]:
    """pydicom and highdicom would quote a faulty value, such as the patient's name, in a warning and in the log."""
    with warnings.catch_warnings(action="ignore"), config.disable_value_validation():
        yield


def patient_and_study(header: Dataset) -> Dataset:
    """A copy of what describes the patient, the study and the series, with each of `REQUIRED_FIELDS` valid or empty."""
    with without_warnings():
        copy = _decoded(header, PATIENT_AND_STUDY_GROUPS)
        for keyword, valid in REQUIRED_FIELDS.items():
            if copy.get(keyword) is None or not re.fullmatch(valid, str(copy.get(keyword))):
                setattr(copy, keyword, "")
        for keyword in ("PatientBirthDate", "StudyDate"):
            try:
                DA(copy.get(keyword))
            except ValueError:  # such as the 30th of February
                setattr(copy, keyword, "")
    return copy


def _decoded(dataset: Dataset, groups: tuple[int, ...] | None = None) -> Dataset:
    """Public elements as text. pydicom would write those in a sequence, and names, as the bytes that it read."""
    copy = Dataset()
    for tag in list(dataset.keys()):
        if tag.is_private or tag == "SpecificCharacterSet" or (groups and tag.group not in groups):
            continue
        with suppress(Exception):  # pydicom raises whatever the damage leads it to, and the element is left out
            element = dataset[tag]
            value = element.value
            if element.VR == "SQ":
                value = [_decoded(item) for item in value]
            elif element.VR == "PN":
                value = [str(name) for name in value] if isinstance(value, MultiValue) else str(value or "")
            copy.add(DataElement(tag, element.VR, value))
    return copy


def encode(document: Dataset) -> bytes:
    content = io.BytesIO()
    document.save_as(content)
    return content.getvalue()
