"""What a study holds: which slices are scans, why the rest are not, and what limits a scan has."""

import os
import time
from dataclasses import replace
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pandas as pd
import pytest
from dicom_files import SERIES, slices_of, write, zipped
from scipy import ndimage

import lungfusion
from lungfusion.candidates.lungs import find_lungs
from lungfusion.candidates.matching import hits
from lungfusion.findings.cautions import scan_cautions
from lungfusion.findings.record import describe_scan, read_records
from lungfusion.scans import decoder
from lungfusion.scans.contents import list_contents, unpacked
from lungfusion.scans.reader import load_scans
from lungfusion.scans.scan import Acquisition
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ


@pytest.fixture
def small(phantom):
    scan = phantom[0]
    return replace(scan, hu=scan.hu[::6, ::4, ::4].copy(), affine=scan.affine @ np.diag([4, 4, 1, 1]))


def loaded(*paths):
    return [each for entry in list_contents(list(map(Path, paths))) for each in load_scans(entry)]


def moved(scan, steps):
    affine = scan.affine.copy()
    affine[:3, 3] += steps * affine[:3, 2]
    return replace(scan, affine=affine)


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize(("steps", "numbers_run_on"), [(0, True), (0.5, True), (0, False), (0.5, False)])
def test_two_breaths_under_one_uid_are_two_scans_or_none(small, steps, numbers_run_on, tagged):
    breaths = [small, replace(moved(small, steps), hu=np.roll(small.hu, 3, axis=0))]
    first, second = map(slices_of, breaths)
    for each in second:
        each.SOPInstanceUID += "000"
        each.InstanceNumber += len(first) * numbers_run_on
        if tagged:
            each.AcquisitionNumber = 2
    found = loaded(write(second + first, Path("in")))
    if not (tagged or numbers_run_on or steps):
        (refused,) = found
        assert "several acquisitions" in refused.entry.reason
        return
    assert [each.entry.seriesuid for each in found] == [f"{SERIES}_1", f"{SERIES}_2"]
    for each, breath in zip(found, breaths, strict=True):
        assert np.array_equal(each.scan.hu, breath.hu) and np.allclose(each.scan.affine, breath.affine)


@pytest.mark.parametrize(
    ("steps", "length", "fields"),
    [
        (40.5, 60, {"AcquisitionNumber": 2}),
        (5, 30, {"AcquisitionTime": "100100"}),
        (-5, 90, {}),
        (0.5, 30, {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": ""}),
    ],
)
def test_passes_of_unequal_length_are_not_woven(small, steps, length, fields):
    first = replace(small, hu=np.resize(small.hu, (60, *small.hu.shape[1:])))
    second = replace(moved(small, steps), hu=np.resize(small.hu[::-1], (length, *small.hu.shape[1:])))
    for each in (slices := slices_of(second)):
        each.SOPInstanceUID, each.InstanceNumber = f"{each.SOPInstanceUID}000", each.InstanceNumber + 60
        each.update(fields)
    for each in (earlier := slices_of(first)):
        each.SeriesInstanceUID = slices[0].SeriesInstanceUID
    found = [each.scan.hu for each in loaded(write(earlier + slices, Path("in")))]
    assert len(found) == 2 and all(any(np.array_equal(hu, scan.hu) for hu in found) for scan in (first, second))


def test_a_reformat_that_shows_more_than_its_source_is_read(small):
    for each in (whole := slices_of(small, "1.2.3")):
        each.ImageType = ["DERIVED", "PRIMARY", "AXIAL", "MPR"]
    heart = slices_of(small.crop([20, 20, 0], small.size))
    assert [each.entry.status for each in loaded(write(whole + heart, Path("heart")))] == ["read", "read"]
    assert [each.entry.cause for each in loaded(write(whole + slices_of(small), Path("chest")))] == ["reformat", ""]


def test_projections_maps_and_reformats_are_skipped_beside_their_source(small):
    coronal = replace(small, hu=small.hu.transpose(1, 0, 2), affine=small.affine[:, [0, 2, 1, 3]])
    others = {"1.1": slices_of(small, "1.1"), "1.2": slices_of(small, "1.2"), "1.3": slices_of(coronal, "1.3")}
    for each in others["1.1"]:
        each.ImageType = ["DERIVED", "SECONDARY", "AXIAL", "MIP"]
    for each in others["1.2"]:
        each.RescaleType = "MGML"
    for name, slices in (others | {"source": slices_of(small)}).items():
        write(slices, Path("in", name))
    said = {each.entry.seriesuid: (each.entry.status, each.entry.reason) for each in loaded("in")}
    assert said.pop(SERIES) == ("read", "")
    for (status, reason), word in zip(said.values(), ["projection", "spectral map", "reformat"], strict=True):
        assert status == "skipped" and word in reason
    assert np.array_equal(lungfusion.read_scan("in/1.3").hu, small.hu)


def test_damage_blames_its_own_series(small):
    folder = write(slices_of(small, "1.2.3") + slices_of(small), Path("in"))
    (folder / "004.dcm").write_bytes((folder / "004.dcm").read_bytes()[:-100])
    assert {each.entry.seriesuid: each.entry.status for each in loaded("in")} == {"1.2.3": "failed", SERIES: "read"}


def test_patients_who_share_a_dummy_uid_stay_apart(small):
    for patient, scan in (("a", small), ("b", replace(small, hu=small.hu[::-1]))):
        for each in (slices := slices_of(scan, "1.2.3")):
            each.PatientID = patient
        write(slices, Path("in", patient))
    first, second = loaded("in")
    assert (first.scan.seriesuid, second.scan.seriesuid) == ("1.2.3_a", "1.2.3_b")
    assert np.array_equal(first.scan.hu, second.scan.hu[::-1])


def test_slices_at_varying_steps_lie_at_their_true_positions(phantom):
    scan, nodules = phantom
    slices = slices_of(scan)
    folder = write(slices[:21] + slices[22::2], Path("in"))
    read, shared = lungfusion.read_scan(folder), np.r_[:21, 22 : len(slices) : 2]
    assert np.allclose(read.affine, scan.affine) and np.array_equal(read.hu[shared], scan.hu[shared])

    result = lungfusion.predict(folder, output="out")
    assert "interpolated" in result.scans.cautions[0]
    # The best mark may lie anywhere in a nodule, so its outline tells the position.
    largest = nodules.nlargest(1, "diameter_mm")
    (finding,) = result.findings.finding[hits(result.findings[XYZ].to_numpy(), largest)[:, 0]]
    outlines = nibabel.load(f"out/{SERIES}/outlines.nii.gz")
    centre = outlines.affine[:3] @ [*np.argwhere(np.asarray(outlines.dataobj) == finding).mean(axis=0), 1]
    assert np.linalg.norm(centre * [-1, -1, 1] - largest[XYZ].to_numpy(float)) < 1
    positions = {each.SOPInstanceUID: each.ImagePositionPatient for each in slices[:21] + slices[22::2]}
    places = []
    for frame in highdicom.seg.segread(f"out/{SERIES}/outlines.dcm").PerFrameFunctionalGroupsSequence:
        image = frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        assert np.allclose(frame.PlanePositionSequence[0].ImagePositionPatient, positions[image])
        places.append((frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber, image))
    assert len(set(places)) == len(places) and {number for number, _ in places} == set(result.findings.finding)


def test_a_cohort_gives_every_patient_a_row(small):
    for name in ("good", "empty", "rar", "volume", "other", "mr"):
        Path("in", name).mkdir(parents=True)
    write(slices_of(small), Path("in/good/study/series"))
    for each in (slices := slices_of(small, "1.2.3")):
        each.Modality, each.PatientID = "MR", "another"
    write(slices, Path("in/mr"))
    for name in ("rar/ct.rar", "locked/viewer.exe", "good/LOCKFILE", "good/study/series/LOCKFILE"):
        Path("in", name).parent.mkdir(exist_ok=True)
        Path("in", name).touch()
    Path("in/unmounted").symlink_to("/nowhere")
    for name in ("volume", "other"):
        write_volume_file(Path("in", name, "ct.nii.gz"), small)
    said = {each.entry.source.parts[1]: each.entry for each in loaded("in")}
    assert {name for name in said if said[name].status == "failed"} == set(said) - {"good", "volume", "other"}
    assert len(said) == 8
    assert (said["volume"].seriesuid, said["other"].seriesuid) == ("volume_ct", "other_ct")


def test_a_damaged_archive_inside_another_costs_only_itself(small):
    write(slices_of(small), Path("in/good"))
    Path("in/bad.zip").write_bytes(b"PK")
    said = [(os.path.relpath(each.entry.source), each.entry.status) for each in loaded(zipped(Path("in")))]
    assert said == [("in.zip/bad.zip", "failed"), ("in.zip/good", "read")]


def test_names_that_are_not_utf_8(small, cli):
    write_volume_file(Path("cube.mha"), small)
    folder = write(slices_of(small), Path("in", os.fsdecode(b"M\xfcller")))
    Path("cube.mha").rename(folder / os.fsdecode(b"\xe9.mha"))
    assert [np.array_equal(each.scan.hu, small.hu) for each in loaded("in")] == [True, True]
    names = [each.entry.seriesuid for each in loaded("in")]
    pd.DataFrame(small.bounds(), columns=XYZ).assign(seriesuid=names).to_csv("marks.csv")
    assert cli("predict", "in", "-o", "out", "--candidates", "marks.csv").status == 0
    assert [record.source for record in read_records(Path("out/scans.csv"))] == [
        r"in/M\xfcller",
        r"in/M\xfcller/\xe9.mha",
    ]


def test_a_nifti_with_two_placements_follows_its_sform_and_takes_no_candidates(small):
    image = nibabel.Nifti1Image(small.hu.T, np.diag([-1, -1, 1, 1]) @ small.affine)
    image.set_qform(np.diag([-1, -1, 1, 1]) @ moved(small, 9).affine, 1, update_affine=False)
    nibabel.save(image, "two.nii")
    read = lungfusion.read_scan("two.nii")
    assert np.allclose(read.affine, small.affine) and "qform and sform" in read.cautions[0]
    pd.DataFrame(small.bounds(), columns=XYZ).assign(seriesuid="two").to_csv("marks.csv")
    with pytest.raises(lungfusion.InputError, match="ambiguous"):
        lungfusion.predict("two.nii", candidates="marks.csv")


def test_an_archive_leaves_no_file_behind(small, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    (entry,) = list_contents([zipped(write(slices_of(small), Path("in")))])
    with pytest.raises(KeyboardInterrupt), unpacked(entry):
        assert len(list(scratch.rglob("*.dcm"))) == len(small.hu)
        raise KeyboardInterrupt
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(("call", "fate"), [((os.abort,), "crashed"), ((time.sleep, 600), "still busy")])
def test_a_decoder_that_crashes_or_hangs_is_replaced(call, fate, monkeypatch):
    assert decoder.in_decoder(abs, -1, name="scan") == 1
    with monkeypatch.context() as patch, pytest.raises(decoder.DecoderError, match=fate):
        patch.setattr(decoder, "PATIENCE_SECONDS", 2 if fate == "still busy" else 120)
        decoder.in_decoder(*call, name="scan")
    assert decoder.in_decoder(abs, -2, name="scan") == 2


def every_fifth_slice(scan):
    thin = Acquisition(thickness_mm=1)
    return replace(scan, hu=scan.hu[::5], affine=scan.affine @ np.diag([1, 1, 5, 1]), acquisition=thin)


def without_left_lung(scan):
    left = np.arange(scan.size[0]) > scan.size[0] / 2
    inside = np.stack([ndimage.binary_fill_holes(plane > -400) for plane in scan.hu])
    return replace(scan, hu=np.where(inside & left, 30, scan.hu).astype(np.int16))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda scan: scan, []),
        (lambda scan: scan.crop([0, 0, 0], scan.size // [1, 1, 2]), ["past its top,"]),
        (lambda scan: scan.crop(scan.size // [3, 999, 2], scan.size), ["past its bottom and right,"]),
        (lambda scan: replace(scan, acquisition=Acquisition(thickness_mm=5)), ["5 mm thick"]),
        (every_fifth_slice, ["between them was not seen"]),
        (without_left_lung, ["no aerated lung on the left"]),
    ],
)
def test_cautions_say_what_was_not_seen(phantom, change, expected):
    scan = change(phantom[0])
    cautions = scan_cautions(scan, find_lungs(scan))
    assert all(words in caution for words, caution in zip(expected, cautions, strict=True))


def test_a_caution_heads_the_table_the_page_and_the_structured_report(phantom):
    scan = phantom[0]
    lungfusion.predict(write(slices_of(scan.crop([0, 0, 0], scan.size // [1, 1, 2])), Path("in")), output="out")
    (record,) = read_records(Path("out/scans.csv"))
    page = Path("out", SERIES, "report.html").read_text()
    assert "only part of the chest" in record.cautions and page.index(record.cautions) < page.index("<section")
    items = highdicom.sr.srread(f"out/{SERIES}/findings.dcm").ContentSequence
    assert [item.get("TextValue") for item in items].index(f"{record.cautions}.") < len(items) - 1


@pytest.mark.parametrize("deviation", [8, 40])
def test_noise_is_that_which_was_added(phantom, deviation):
    scan = phantom[0]
    flat = np.where(scan.hu > -400, 30, -850) + np.random.default_rng(0).normal(0, deviation, scan.hu.shape)
    assert describe_scan(replace(scan, hu=np.rint(flat)), None)["noise_hu"] == pytest.approx(deviation, rel=0.06)
