"""A folder of results through reruns, changes and kills."""

import os
import random
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
from dicom_files import SERIES, slices_of, write, zipped
from processes import background, run, wait_until

import lungfusion
from lungfusion.batches.folder import ResultsFolder
from lungfusion.detection.detector import Detector
from lungfusion.scans import reader
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ

TABLES = ("scans.csv", "scores.csv", "findings.csv")


@pytest.fixture
def cube(phantom):
    """A solid nodule and its centre, which as a supplied candidate is quick to score."""
    scan, nodules = phantom
    centre = nodules[nodules.texture == "solid"].sort_values("diameter_mm")[XYZ].to_numpy()[-1]
    return scan.around(centre, 20), centre


@pytest.fixture
def predict(cube):
    def run(scans="in", names=("a", "b", "c", SERIES), output="out", **options):
        pd.DataFrame([cube[1]] * len(names), columns=XYZ).assign(seriesuid=names).to_csv("marks.csv")
        result = lungfusion.predict(scans, output=output, candidates="marks.csv", raise_errors=False, **options)
        assert_agree(Path(output))
        return result

    Path("in").mkdir()
    for name in "ab":
        write_volume_file(Path(f"in/{name}.mhd"), cube[0])
    write(slices_of(cube[0]), Path("in/series"))
    return run


def assert_agree(folder):
    scans, scores, findings = (pd.read_csv(folder / name, dtype={"seriesuid": str}) for name in TABLES)
    read = scans[scans.status == "read"]
    assert read.seriesuid.is_unique
    assert {path.parent.name for path in folder.glob("*/report.html")} == set(read.seriesuid) == set(scores.seriesuid)
    assert findings.seriesuid.value_counts().to_dict() == {
        name: count for name, count in zip(read.seriesuid, read.findings, strict=True) if count
    }


def reports():
    return {path.parent.name: path.stat().st_mtime_ns for path in Path("out").glob("*/report.html")}


def redone(before):
    return {name for name, written in reports().items() if before.get(name) != written}


def test_a_scan_is_redone_only_if_its_input_the_model_or_the_options_changed(predict, monkeypatch):
    first, before = predict(), reports()
    assert set(before) == {"a", "b", SERIES} and first.unmatched_rows == 1
    Path("in/a.mhd").touch()
    shutil.copytree("in", "moved")
    shutil.rmtree("in")
    again = predict("moved", names=["x", SERIES, "b", "a"])
    assert not redone(before) and again.scores.seriesuid.tolist() == [SERIES, "b", "a"]
    assert again.scans.source.tolist() == ["moved/a.mhd", "moved/b.mhd", "moved/series"]
    pd.testing.assert_frame_equal(again.findings, first.findings)

    raw, dated = Path("moved/b.raw"), Path("moved/b.raw").stat()
    raw.write_bytes(b"\1" + raw.read_bytes()[1:-2] + b"\1\0")
    os.utime(raw, ns=(dated.st_atime_ns, dated.st_mtime_ns))
    Path("out", SERIES, "findings.dcm").unlink()
    predict("moved")
    assert redone(before) == {"b", SERIES}
    for options, expected in [({"names": ["a", "a", "b", SERIES]}, {"a"}), ({"threshold": 1}, set(before))]:
        before = reports()
        result = predict("moved", **options)
        assert redone(before) == expected
    assert result.findings.empty and result.scans.model.tolist() == first.scans.model.tolist()
    assert predict("moved", model="mfmpf", threshold=1).scans.model.str.startswith("mfmpf").all()


def test_a_scan_that_broke_loses_its_results_and_no_other_does(predict, cube):
    predict()
    before = reports()
    Path("out/a/notes.txt").write_text("mine")
    Path("in/a.raw").write_bytes(b"")
    Path("in/series/003.dcm").write_bytes(b"")
    Path("in/b.mhd").unlink()
    result = predict()
    assert result.scans.status.tolist() == ["failed", "failed"] and result.findings.empty
    assert reports() == {"b": before["b"]} and [path.name for path in Path("out/a").iterdir()] == ["notes.txt"]
    assert predict().errors == result.errors and len(result.errors) == 2
    write(slices_of(cube[0]), Path("in/series"))
    assert predict().scans.status.tolist() == ["failed", "read"] and len(pd.read_csv("out/scans.csv")) == 3


def test_candidates_that_match_nothing_lose_nothing(predict):
    predict()
    before = reports()
    assert "matches a given scan" in predict(names=["typo"]).errors[0] and reports() == before


def test_names_stay_as_a_cohort_grows(predict, cube):
    for patient in ("p2", "p1"):
        Path("cohort", patient).mkdir(parents=True)
        write_volume_file(Path("cohort", patient, "a.nii.gz"), cube[0])
        result = predict("cohort", names=["a", "p1_a"])
    assert dict(result.scans[["source", "seriesuid"]].to_numpy()) == {
        "cohort/p1/a.nii.gz": "p1_a",
        "cohort/p2/a.nii.gz": "a",
    }
    assert predict("in/a.mhd", names=["a"]).findings.seriesuid.tolist() == ["in_a"]
    assert set(reports()) == {"a", "p1_a", "in_a"}


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_archives_of_namesakes_are_all_read(predict, workers):
    for name in ("p1", "p2"):
        shutil.copy(zipped(Path("in/series")), f"{name}.zip")
    names = [SERIES, f"{SERIES}_p2"]
    assert predict(["p1.zip", "p2.zip"], names=names, workers=workers).findings.seriesuid.tolist() == names


def test_a_scan_in_an_archive_keeps_its_name_when_it_is_redone(predict):
    for name in ("p2", "p1"):
        Path("zips").mkdir(exist_ok=True)
        shutil.copy(zipped(Path("in/series")), f"zips/{name}.zip")
        first = predict("zips", names=[SERIES, f"{SERIES}_p1"]).scans
    again = predict("zips", names=[SERIES, f"{SERIES}_p1"], threshold=1).scans
    assert first.seriesuid.tolist() == again.seriesuid.tolist() == [f"{SERIES}_p1", SERIES]


def test_candidates_for_one_scan_of_an_archive_leave_the_others_their_results(predict):
    archive = zipped(Path("in"))
    predict(archive)
    before, findings = reports(), pd.read_csv("out/findings.csv").set_index("seriesuid")
    for _ in range(2):
        predict(archive, names=["a"])
        assert redone(before) == {"a"} and set(reports()) == {"a", "b", SERIES}
        pd.testing.assert_frame_equal(pd.read_csv("out/findings.csv").set_index("seriesuid"), findings, check_like=True)
    predict(archive)
    assert pd.read_csv("out/scans.csv").status.tolist() == ["read"] * 3


@pytest.mark.parametrize("name", ["download", "1.3.6.1.4"])
def test_a_zip_without_an_extension_is_read_wherever_it_lies(predict, name):
    packed = zipped(Path("in/series")).rename(f"in/{name}")
    shutil.rmtree("in/series")
    shutil.copy(packed, "in/notes.docx")
    for number, given in enumerate(["in", zipped(Path("in"))]):
        assert set(predict(given, output=f"out{number}").findings.seriesuid) == {"a", "b", SERIES}
    assert predict(packed).findings.seriesuid.tolist() == [SERIES]


def test_a_result_outlives_its_files_but_not_their_replacement(predict, cube):
    predict()
    shutil.move("in", "away")
    assert predict(["in/a.mhd", "in/series"]).scans.status.tolist() == ["failed"] * 2
    assert set(reports()) == {"a", "b", SERIES}
    shutil.move("away", "in")
    write(slices_of(cube[0], "1.2.3"), Path("in/series"))
    predict(names=["a", "b", "1.2.3"])
    assert set(reports()) == set(pd.read_csv("out/scans.csv").seriesuid) == {"a", "b", "1.2.3"}


def test_results_among_the_inputs_are_no_input(predict):
    for output in ("in/out", "in", "in/out"):
        result = predict(output=output)
        assert result.scans.status.tolist() == ["read"] * 3


def test_tables_without_receipts_are_kept_until_their_scans_are_redone(predict):
    first = predict()
    shutil.rmtree("out/.lungfusion")
    pd.read_csv("out/findings.csv").iloc[:, :10].to_csv("out/findings.csv", index=False)  # the columns of 0.1.0
    predict("in/b.mhd")
    findings = pd.read_csv("out/findings.csv").set_index("seriesuid").loc[first.findings.seriesuid]
    assert findings.mean_hu.tolist() == first.findings.mean_hu.tolist()
    assert findings.type.notna().tolist() == [False, True, False]


def test_a_passing_fault_costs_one_scan_once(predict, monkeypatch):
    detect = Detector.detect

    def exhausted(self, scan, *arguments):
        if scan.seriesuid == "a":
            raise torch.OutOfMemoryError
        return detect(self, scan, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Detector, "detect", exhausted)
        (error,) = predict().errors
    before = reports()
    assert error.startswith("in/a.mhd: needs more memory") and not predict().errors and redone(before) == {"a"}


def test_the_next_scan_is_read_while_one_is_searched_and_no_further(predict, monkeypatch):
    detect, read_entry, read, ahead = Detector.detect, reader.read_entry, [], []

    def waiting(self, scan, *arguments):
        wait_until(lambda: len(read) >= min(len(ahead) + 2, 3), 20)
        ahead.append(len(read) - len(ahead) - 1)
        return detect(self, scan, *arguments)

    monkeypatch.setattr(reader, "read_entry", lambda entry: read.append(entry) or read_entry(entry))
    monkeypatch.setattr(Detector, "detect", waiting)
    assert not predict().errors and ahead == [1, 1, 0]


def test_two_runs_cannot_share_a_folder(predict):
    held = ResultsFolder(Path("out"))
    with pytest.raises(lungfusion.InputError, match="another run"):
        predict()
    held.close()


def test_a_run_that_dies_at_any_rename_is_made_whole_by_the_next(predict, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(path, target):
        if next(countdown, None) is None:
            raise Killed
        return rename(path, target)

    predict("in/a.mhd", output="first", threshold=1)
    predict("in/a.mhd", output="whole")
    rename = Path.replace
    for renames in range(99):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("first", "out")
        countdown = iter(range(renames))
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            try:
                predict("in/a.mhd")
                break
            except Killed:
                pass
        predict("in/a.mhd")
        assert contents(Path("out")) == contents(Path("whole"))
    assert 10 < renames < 98


def contents(folder):
    """DICOM files say when they were made, so their UIDs stand for them."""
    files = [path for path in folder.rglob("*") if path.is_file() and ".lungfusion" not in path.parts]
    return {
        path.relative_to(folder): pydicom.dcmread(path).SOPInstanceUID if path.suffix == ".dcm" else path.read_bytes()
        for path in files
    }


@pytest.mark.slow
def test_a_batch_that_is_stopped_and_killed_equals_an_undisturbed_one(cube, tmp_path):
    scratch, chance = tmp_path / "scratch", random.Random(os.environ.get("LUNGFUSION_FAULT_SEED", "0"))
    scratch.mkdir()
    names = [f"1.2.{number}" for number in range(40)]
    for number, name in enumerate(names):
        folder = write(slices_of(replace(cube[0], hu=cube[0].hu + np.int16(number)), name), Path("in", name))
        shutil.make_archive(folder, "zip", folder)
        shutil.rmtree(folder)
    pd.DataFrame([cube[1]] * len(names), columns=XYZ).assign(seriesuid=names).to_csv("marks.csv")
    command = ("lungfusion", "predict", "in", "--candidates", "marks.csv", "--workers", 1, "-o")
    run(*command, "whole")
    for stop in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
        before, goal = reports(), len(reports()) + 2
        with background(*command, "out", TMPDIR=str(scratch)) as process:
            wait_until(lambda goal=goal: len(reports()) >= goal and list(scratch.glob("lungfusion*/*.dcm")))
            time.sleep(chance.uniform(0, 0.05))
            process.send_signal(stop)
            assert process.wait(60)
            wait_until(lambda stop=stop: stop == signal.SIGKILL or not list(scratch.glob("lungfusion*/*")), 20)
        assert len(redone(before) & set(before)) <= 1
    run(*command, "out", TMPDIR=str(scratch))
    assert contents(Path("out")) == contents(Path("whole")) and not list(scratch.glob("lungfusion*"))
