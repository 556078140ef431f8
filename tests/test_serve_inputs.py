"""Scans as archives really export them, by C-STORE and at /scans. test_inputs.py has them at /invocations."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import test_inputs
from dicom_files import write, zipped
from pydicom import uid
from served import ALL, Pacs, Server, changed, new_series

import lungfusion
from lungfusion.scans.volume_files import write_volume_file

pytestmark = pytest.mark.slow
# These are ways to lay out files, or damage to them, which an association does not carry.
ONLY_FILES = ("dicom_zip", "dicom_in_a_cluttered_tree", "dicom_without_preamble", "dicom_with_two_slices_at_one_z")
SAME = [name for name in test_inputs.SAME if name.startswith("dicom") and name not in ONLY_FILES]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with (
        Pacs().running() as pacs,
        Server(tmp_path_factory.mktemp("server")).running("--send-to", pacs.address) as server,
    ):

        def answers(*associations):
            """The audit lines and the results that these images bring about."""
            lines, results = len(server.audit()), len(pacs.stored)
            for images in associations:
                assert set(server.send(images)) == {0}
            server.wait_until_idle()
            return server.audit()[lines:], pacs.stored[results:]

        yield server, answers


@pytest.fixture(scope="module")
def clean(served, phantom, tmp_path_factory):
    write_volume_file(path := tmp_path_factory.mktemp("clean") / "chest.mha", phantom[0])
    return lungfusion.predict(path, model=served[0].model).findings


def assert_same(line, clean):
    np.testing.assert_allclose([each["probability"] for each in line["lesions"]], clean.probability, atol=2e-3)
    np.testing.assert_allclose([each["volume_mm3"] for each in line["lesions"]], clean.volume_mm3, rtol=0.02)


@pytest.mark.parametrize("name", SAME)
def test_same_findings(name, served, clean, phantom, tmp_path):
    images = [pydicom.dcmread(path) for path in sorted(test_inputs.SAME[name](phantom[0], tmp_path).iterdir())]
    lines, results = served[1](changed(images, PatientID=name))
    (read,) = [line for line in lines if line["status"] != "skipped"]
    assert_same(read, clean)
    assert [each.Modality for each in results] == ALL and len({each.StudyInstanceUID for each in results}) == 1


def test_two_breaths_under_one_uid_get_two_answers(served, clean, phantom):
    first = new_series(phantom[0])
    second = changed(first, AcquisitionNumber=2)
    for each in second:
        each.SOPInstanceUID = uid.generate_uid()
    lines, results = served[1](first + second)
    assert len(lines) == 2 and len({each.SOPInstanceUID for each in results}) == 6
    for line in lines:
        assert_same(line, clean)


def test_a_reformat_is_skipped_whether_it_comes_before_its_source_or_after(served, phantom):
    scan = phantom[0]
    coronal = replace(scan, hu=scan.hu.transpose(1, 0, 2)[::2], affine=scan.affine[:, [0, 2, 1, 3]] * [1, 1, 2, 1])
    source = new_series(scan)
    mip = changed(new_series(scan, source)[::4], ImageType=["DERIVED", "SECONDARY", "AXIAL", "MIP"])
    lines, results = served[1](new_series(coronal, source) + mip + source)
    assert sorted(line["cause"] for line in lines) == ["", "not_a_scan", "reformat"] and len(results) == 3
    (late,), results = served[1](new_series(coronal, source))
    assert (late["cause"], results) == ("reformat", [])
    (alone,), _ = served[1](new_series(coronal))
    assert alone["status"] == "read"


def test_a_first_slice_that_comes_alone_waits_for_its_series(served, clean, phantom):
    images = new_series(phantom[0])
    served[1](images[40:41])
    (line,), _ = served[1](images[:40] + images[41:])
    assert_same(line, clean)


def test_a_caution_reaches_the_reply_and_the_pacs(served, phantom):
    images = changed(new_series(phantom[0])[::3], SliceThickness=5)
    (line,), results = served[1](images)
    (record,) = served[0].post(zipped(write(images, Path("thick")))).json()["scans"]
    (report,) = [each for each in results if each.Modality == "SR"]
    assert "5 mm thick" in line["cautions"] == record["cautions"] and line["cautions"] in report.to_json()


def test_each_patient_of_an_uploaded_cohort_has_a_record(served, clean, phantom):
    write(new_series(phantom[0]), Path("cohort/good"))
    write(changed(new_series(phantom[0])[:5], Modality="MR", PatientID="other"), Path("cohort/SECRET"))
    Path("cohort/SECRET2").mkdir()
    Path("cohort/SECRET2/ct.rar").write_bytes(b"Rar!")
    reply = served[0].post(zipped(Path("cohort")))
    assert sorted(record["status"] for record in reply.json()["scans"]) == ["failed", "failed", "read"]
    assert len(reply.json()["findings"]) == len(clean) and "SECRET" not in reply.text + served[0].log
