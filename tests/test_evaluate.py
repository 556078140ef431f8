"""`evaluate` and `calibrate` on phantoms, against what `predict` writes for the same files."""

import json
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from dicom_files import slices_of, write
from processes import REPOSITORY, run
from served import package_with

import lungfusion
from lungfusion.datasets.phantom import make_outlined_phantom
from lungfusion.detection.manifest import read_manifest
from lungfusion.evaluation.froc import match
from lungfusion.scans.scan import Volume
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ
from lungfusion.tracking.connection import connect, experiment_id
from lungfusion.tracking.evaluations import evaluated_runs

MARKUP = "<b>Acme"


def labelled(folder, seed, count):
    """The first scan is DICOM. The second is outlined, and has a mass. One label is wrong, and some are left out."""
    rows = []
    for index in range(count):
        scan, nodules, lesions = make_outlined_phantom(seed, index, mass=index == 1)
        name, nodules = f"1.2.{seed}.{index}", nodules[[*XYZ, "diameter_mm"]]
        if index == 0:
            slices = slices_of(replace(upright := scan.upright(), hu=upright.hu.clip(-1024)), name)
            for each in slices:
                each.Manufacturer, each.ConvolutionKernel, each.PatientID = MARKUP, "=SOFT", f"Doe-{seed}-0"
            write(slices, folder / "scans/dicom")
            nodules = nodules.assign(coordX=nodules.coordX + np.r_[25, np.zeros(len(nodules) - 1)])
        else:
            write_volume_file(folder / f"scans/{name}.nii.gz", scan)
        if index == 1:
            mask = Volume(np.zeros(scan.hu.shape, np.uint8), scan.affine)
            for number, lesion in enumerate(lesions, 1):
                start = mask.first_voxel(lesion.mask)
                mask.crop(start, start + lesion.mask.size).values[lesion.mask.values] = number
            (folder / "masks").mkdir()
            write_volume_file(folder / f"masks/{name}.nii.gz", replace(scan, hu=mask.values))
        rows.append(nodules[: 1 if index == 2 else None].assign(seriesuid=name, patient_id=f"Doe-{seed}-{index}"))
    pd.concat(rows).to_csv(folder / "labels.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return labelled(tmp_path_factory.mktemp("site"), 11, 3)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    return package_with(tmp_path_factory.mktemp("parent"), candidates=30)[0]


@pytest.fixture(scope="module")
def calibrated(site, parent, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("calibrated"))
        return folder / "ours", lungfusion.calibrate(site, model=parent, fp_per_scan=0.4, output="ours")


def counted(findings, site):
    """Whether each label has a finding in it, and how many findings lie in none."""
    labels = pd.read_csv(site / "labels.csv")
    inside = [
        [
            one.seriesuid == label.seriesuid and np.linalg.norm(one[XYZ] - label[XYZ]) < label.diameter_mm / 2
            for _, label in labels.iterrows()
        ]
        for _, one in findings.iterrows()
    ]
    return np.any(inside, axis=0), int((~np.any(inside, axis=1)).sum())


def text_under(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()).decode("latin-1")


def test_the_figures_are_those_of_predicts_findings_and_a_project_gets_a_run(site, parent, cli, monkeypatch):
    Path(".dvc").mkdir(), Path("tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("tmp").resolve()))
    result = cli("evaluate", site, "-m", parent, "-o", "out")
    assert result.status == 0 and "too small to tell" in result.err
    assert not [path for path in Path("tmp").rglob("*") if path.is_file() and path.stat().st_size]
    assert "/tmp/lungfusion" not in Path("/proc/self/maps").read_text().replace(str(Path.cwd()), "")

    predicted, labels = (
        lungfusion.predict(site / "scans", model=parent, output="predicted"),
        pd.read_csv(site / "labels.csv"),
    )
    metrics, (found, false) = json.loads(Path("out/metrics.json").read_text()), counted(predicted.findings, site)
    assert 0 < found.sum() < len(found) and false > 0
    assert (metrics["sensitivity"], metrics["fp_per_scan"]) == pytest.approx((found.mean(), false / 3))
    marks = predicted.scores.rename(columns={"probability": "score"})
    assert metrics["cpm"] == pytest.approx(
        match(marks, labels, labels[:0], labels.seriesuid.unique(), "seriesuid").cpm()
    )

    known, drawn = (
        sitk.GetArrayFromImage(sitk.DICOMOrient(sitk.ReadImage(path)))
        for path in (site / "masks/1.2.11.1.nii.gz", "predicted/1.2.11.1/outlines.nii.gz")
    )
    mass = known == np.bincount(known[known > 0]).argmax()
    finding = drawn == np.bincount(drawn[mass & (drawn > 0)]).argmax()
    groups = pd.read_csv("out/groups.csv").set_index(["by", "group"])
    assert groups.dice["size", "mass"] == pytest.approx(2 * (mass & finding).sum() / (mass.sum() + finding.sum()))
    assert groups.scans["maker", MARKUP] == groups.scans["kernel", "'=SOFT"] == 1

    page = Path("out/report.html").read_text()
    assert page.count("<image ") == (~found).sum() + false and MARKUP not in page and "&lt;b&gt;Acme" in page
    assert not re.search(r'<script|(href|src)="(?!data:)', page) and "Doe-" not in text_under("out")
    reference = json.loads(Path("out/reference.json").read_text())
    records = pd.read_csv("predicted/scans.csv")
    for field in ("findings", "top_probability", "noise_hu", "lung_volume_ml"):
        assert reference["values"][field] == pytest.approx(sorted(records[field]), rel=1e-3)
    drift = lungfusion.drift("predicted")
    assert not drift["drift"] and drift["fields"]["findings"]["recent"] == drift["reference"]["scans"] == 3

    client = connect()
    (logged,) = client.search_runs([experiment_id(client)])
    assert logged.data.metrics["evaluation/cpm"] == metrics["cpm"] and logged.data.tags["package"] == metrics["model"]
    assert "FROC" in text_under("mlruns") and not re.search(r"1\.2\.11|Doe-|<image", text_under("mlruns") + str(logged))
    client.log_metric(logged.info.run_id, "test/scans", 5)
    assert evaluated_runs() == [], "as on another team's run, which has only one of the evaluate stage's metrics"


@pytest.mark.slow
def test_a_calibrated_package_meets_its_target_with_the_same_weights(site, parent, calibrated):
    package, result = calibrated
    predicted = lungfusion.predict(site / "scans", model=package)
    found, false = counted(predicted.findings, site)
    assert false == 1 < 3 * result["before"]["fp_per_scan"] and found.mean() == result["after"]["sensitivity"]
    ours, shipped = read_manifest(package), read_manifest(parent)
    assert {name for name, digest in ours.sha256.items() if digest != shipped.sha256[name]} == {"lineage.json"}
    assert replace(ours.operating_point, threshold=0) == replace(shipped.operating_point, threshold=0)
    card = (package / "docs/README.md").read_text()
    assert f"Version `{ours.version}`, calibrated from `{shipped.version}`" in card and "too small to tell" in card
    assert f"{ours.operating_point.threshold:.4g}" in card and "The threshold is" not in card
    assert json.loads((package / "reference.json").read_text())["model"] == ours.version == result["model"]
    assert not re.search(r"1\.2\.11|Doe-", text_under(package))


def test_patients_who_set_the_threshold_are_refused_and_named_only_on_the_console(site, calibrated, cli):
    said = cli("evaluate", site, "-m", "msh_cnn", "-m", calibrated[0], "-o", "out").error()
    assert "3 of these 3" in said and "Doe-11-2" in said and not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("calibrate DATA -o new", "either --fp-per-scan or --sensitivity"),
        ("calibrate DATA -o new --fp-per-scan 1 --sensitivity 0.9", "either"),
        ("calibrate DATA -o new --sensitivity 90", "is not a share"),
        ("calibrate DATA -o new --fp-per-scan nan", "out of range"),
        ("calibrate DATA -o DATA --fp-per-scan 1", "is not empty"),
        ("evaluate DATA -o DATA/out", "lies in the data"),
        ("evaluate DATA -o new -m nothing", "no such model"),
        ("evaluate DATA -o new --device tpu", "is not known"),
        ("calibrate DATA -o new --fp-per-scan 1 --device cuda:99", "cannot be used"),
    ],
)
def test_bad_arguments_are_refused_in_one_line(site, cli, arguments, message):
    assert message in cli(*(word.replace("DATA", str(site)) for word in arguments.split())).error()
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_sensitivity_is_met_on_calibrating_again_and_one_out_of_reach_is_refused(site, parent, calibrated, cli):
    said = cli("calibrate", site, "-m", parent, "--sensitivity", 1, "-o", "never").error()
    reachable = float(re.search(r"the most is ([\d.]+),", said)[1])
    assert not list(Path().glob("*never")) and 0.5 < reachable < 1
    assert cli("calibrate", site, "-m", calibrated[0], "--sensitivity", reachable, "-o", "again").status == 0
    found, _ = counted(lungfusion.predict(site / "scans", model="again").findings, site)
    card = Path("again/docs/README.md").read_text()
    assert found.mean() >= reachable and card.count("## Calibration") == 1 and "at most 0.4" not in card


@pytest.mark.slow
def test_a_calibrated_package_is_registered_compared_gated_and_exported(site, parent, calibrated, cli):
    assert "now models:/msh_cnn/1" in cli("register", calibrated[0]).out
    lungfusion.predict(site / "scans/1.2.11.2.nii.gz", model=calibrated[0], output="batch")
    assert lungfusion.drift("batch", reference="models:/msh_cnn/1")["reference"]["model"] == calibrated[1]["model"]
    refused = cli("promote", "msh_cnn", "--policy", "demo", "--data", site)
    assert refused.status == 1 and "threshold was set on patients of the test set (3)" in refused.err
    assert "Doe-11-2" in refused.err and "Doe-" not in cli("models").out

    other = labelled(Path("other"), 12, 3)
    shutil.copy(site / "scans/1.2.11.2.nii.gz", other / "scans/renamed.nii.gz")
    (other / "patients.csv").write_text("seriesuid,patient_id\nrenamed,Roe\n")
    models = ("-m", parent, "-m", "models:/msh_cnn/1")
    assert "1 of these 4 patients (Roe)" in cli("evaluate", other, *models, "-o", "out").error()
    assert "cannot tell" in cli("evaluate", other, *models, "-o", "out", "--skip-seen").out
    metrics = json.loads(Path("out/metrics.json").read_text())
    (ours,) = metrics["compared"]
    assert metrics["scans"] == ours["scans"] == 3 and "Roe" not in (page := Path("out/report.html").read_text()).split()
    assert ours["gains"]["fp_per_scan_gain"] == pytest.approx(ours["fp_per_scan"] - metrics["fp_per_scan"])
    assert ours["fp_per_scan"] < metrics["fp_per_scan"] and page.count("<polyline") == 2 and "models:/msh_cnn/1" in page
    assert {path.stem for path in Path(".lungfusion/references").iterdir()} == {metrics["model"], ours["model"]}
    assert pd.read_csv("out/comparison.csv").lost[0] == metrics["found"] - ours["found"]

    assert cli("export", calibrated[0], "-o", "zoo").status == 0 and not Path("zoo/reference.json").exists()
    assert "does not say which patients" in cli("evaluate", other, "-m", "zoo", "-o", "out").error()
    assert "checked" in cli("evaluate", other, "-m", "zoo", "-o", "out", "--allow-unknown-patients").err
    assert not Path("out/comparison.csv").exists()


@pytest.mark.slow
def test_a_package_of_release_0_1_is_evaluated_and_calibrated():
    site = labelled(Path("site"), 11, 1)
    run("git", "-C", REPOSITORY, "archive", "-o", Path("old.tar").resolve(), "aceb4b1", "bundles/mfmpf")
    shutil.unpack_archive("old.tar", filter="data")
    before = lungfusion.evaluate(site, model="bundles/mfmpf").metrics
    result = lungfusion.calibrate(site, model="bundles/mfmpf", fp_per_scan=2, output="ours")
    assert result["parent"] == before["model"] and result["before"]["cpm"] == before["cpm"]
    assert counted(lungfusion.predict(site / "scans", model="ours").findings, site)[1] == 2


@pytest.mark.slow
def test_the_shipped_weights_are_not_evaluated_on_a_patient_of_theirs(real_data, cli):
    shutil.copytree(real_data / "lidc/LIDC-IDRI-0001", "data/scan", ignore=shutil.ignore_patterns("*.xml"))
    series = lungfusion.read_scan("data/scan").seriesuid
    Path("data/patients.csv").write_text(f"seriesuid,patient_id\n{series},renamed\n")
    assert "(renamed)" in cli("evaluate", "data", "-o", "out").error()
