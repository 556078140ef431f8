import shutil
import sys
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from dicom_files import SERIES, slices_of, write
from processes import run

import lungfusion
from lungfusion.batches.folder import folder_name
from lungfusion.candidates.matching import hits
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import packaged_network
from lungfusion.locations import MODELS, shipped_root
from lungfusion.networks.weights import with_weights
from lungfusion.reports.files import REPORT_FILES
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import POINT, XYZ

NO_SOCKETS = """
import sys
import time
import zipfile
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("CONNECTS", arguments[1:], flush=True)
        raise OSError("no connection was asked for")
sys.addaudithook(refuse)
"""


@pytest.fixture
def chest(phantom):
    write_volume_file(Path("chest.nii"), phantom[0])
    return Path("chest.nii")


def elements(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page.read_text())
    return found


@pytest.mark.parametrize("model", MODELS)
def test_shipped_weights_find_and_measure_free_solid_nodules(model, chest, phantom, cli):
    assert cli("predict", chest, "-o", "out", "--model", model).status == 0
    findings, scores = pd.read_csv("out/findings.csv"), pd.read_csv("out/scores.csv")
    solid = phantom[1][phantom[1].texture == "solid"]
    on_nodule = hits(findings[XYZ].to_numpy(), solid)
    assert (on_nodule.sum(axis=0) == 1).all()
    matched = findings.iloc[on_nodule.argmax(axis=0)]
    np.testing.assert_allclose(matched.diameter_mm, solid.diameter_mm, atol=1.5)
    middle = np.mean(phantom[0].bounds(), axis=0)[0]
    assert matched.side.tolist() == ["left" if x > middle else "right" for x in solid.coordX]
    threshold = lungfusion.load_model(model).manifest.operating_point.threshold
    assert findings.probability.tolist() == scores.probability[scores.probability > threshold].tolist()

    assert ("trilateral" in Path("out/chest/report.html").read_text()) == (model == "mfmpf")


def test_supplied_candidates_keep_their_rows_and_order_also_in_a_cube(chest, phantom):
    scan, nodules = phantom
    write_volume_file(Path("cube.mha"), scan.around(nodules[XYZ].to_numpy()[0], 15))
    rows = nodules.iloc[[0, 0, 1, 1, 0, 0]].assign(seriesuid=["chest", "cube", "chest", "other", "cube", "chest"])
    rows.to_csv("marks.csv")
    result = lungfusion.predict(["cube.mha", chest], candidates="marks.csv", output="out")
    assert result.scores[POINT].to_numpy().tolist() == rows[rows.seriesuid != "other"][POINT].to_numpy().tolist()
    assert Path("out/cube/report.html").exists()


def test_a_scan_that_the_candidates_leave_out_is_not_reported_as_clean(chest, phantom, cli):
    phantom[1].assign(seriesuid="chest").to_csv("marks.csv")
    outcome = cli("predict", shutil.copy(chest, "renamed.nii"), chest, "--candidates", "marks.csv", "-o", "out")
    assert outcome.status == 0 and "no row for 'renamed'" in outcome.err
    assert not Path("out/renamed").exists()


@pytest.mark.slow
def test_a_damaged_series_spares_the_others_under_one_folder(phantom, cli):
    write(slices_of(phantom[0]), Path("in/good"))
    (write(slices_of(phantom[0], "1.2.3"), Path("in/bad")) / "000.dcm").write_bytes(b"")
    assert "in/bad/000.dcm" in cli("predict", "in", "-o", "out").error()
    assert set(pd.read_csv("out/scores.csv").seriesuid) == {SERIES}


def test_candidates_for_no_given_scan_are_an_error(chest, phantom, cli):
    phantom[1].assign(seriesuid="other").to_csv("marks.csv")
    assert "matches a given scan" in cli("predict", chest, "--candidates", "marks.csv", "-o", "out").error()
    assert pd.read_csv("out/scans.csv").status.tolist() == ["skipped"] and not Path("out/chest").exists()


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_one_bad_scan_does_not_stop_the_rest(chest, cli, workers):
    Path("bad.nii").write_text("no scan")
    Path("twin").mkdir()
    outcome = cli(
        "predict", "bad.nii", chest, shutil.copy(chest, "twin"), "gone.mha", "-o", "out", "--workers", workers
    )
    assert outcome.status == 1
    assert [line.split(": ")[1] for line in outcome.err.splitlines()] == ["bad.nii", "gone.mha"]
    assert set(pd.read_csv("out/findings.csv").seriesuid) == {"chest", "twin_chest"}


@pytest.mark.slow
def test_a_folder_of_many_scans_gives_each_series_whole_and_names_what_gave_none(chest, phantom, cli):
    slices, studies = slices_of(phantom[0]), Path("studies")
    for name, half in (("upper", slices[:40]), ("lower", slices[40:])):
        write(half, studies / "one" / name)
    (studies / "notes").mkdir()
    (studies / "notes/readme.txt").write_text("no scan here")
    for name, member in (("packed", chest), ("viewer", studies / "notes/readme.txt")):
        with zipfile.ZipFile(studies / f"{name}.zip", "w") as archive:
            archive.write(member)
    (studies / "bad.nii").write_text("not a scan")
    errors = cli("predict", studies, "-o", "out").err.splitlines()
    assert [line.split(": ")[1] for line in errors] == ["studies/bad.nii", "studies/notes", "studies/viewer.zip"]
    first, second = (rows[XYZ].to_numpy() for _, rows in pd.read_csv("out/findings.csv").groupby("seriesuid"))
    np.testing.assert_allclose(first, second, atol=0.01)
    shutil.copytree(studies / "notes", studies / "notes/more")
    assert "holds no CT series" in cli("predict", studies / "notes", "-o", "out").error()


def test_python_raises_for_a_bad_scan_after_writing_the_rest(chest):
    with pytest.raises(lungfusion.InputError, match=r"gone\.mha"):
        lungfusion.predict([chest, "gone.mha"], output="out")
    assert Path("out/chest/report.html").exists()


def test_candidates_command_lists_the_best_first(chest, phantom, cli):
    assert cli("candidates", chest, "-o", "found.csv").status == 0
    assert hits(pd.read_csv("found.csv")[XYZ].to_numpy()[:30], phantom[1]).any(axis=0).mean() > 0.7


def test_names_stay_text(chest, cli):
    name = "=1+1<script>"
    assert cli("predict", chest.rename(f"{name}.nii"), "-o", "out").status == 0
    assert set(pd.read_csv("out/findings.csv").seriesuid) == {f"'{name}"}
    assert "script" not in {tag for tag, _ in elements(Path("out", name, "report.html"))}


@pytest.mark.parametrize("seriesuid", ["..", "../x", "/etc", "a/../../b", "", ".", "a\\..\\b", "scores.csv", "x" * 999])
def test_a_seriesuid_cannot_steer_the_output(seriesuid):
    (folder := Path("out", folder_name(seriesuid))).mkdir(parents=True)
    assert folder.resolve().parent == Path("out").resolve() and folder.name != "scores.csv"


@pytest.mark.slow
def test_a_rerun_without_findings_leaves_no_stale_segmentation(phantom):
    folder = write(slices_of(phantom[0]), Path("in"))
    lungfusion.predict(folder, output="out")
    assert {path.name for path in Path("out", SERIES).iterdir()} == set(REPORT_FILES)
    pd.DataFrame([[SERIES, *phantom[0].bounds()[0]]], columns=POINT).to_csv("corner.csv")
    result = lungfusion.predict(folder, output="out", candidates="corner.csv")
    assert (len(result.scores), len(result.findings)) == (1, 0)
    assert "No findings" in Path(f"out/{SERIES}/report.html").read_text()
    assert {path.name for path in Path("out", SERIES).iterdir()} == set(REPORT_FILES) - {"outlines.dcm"}


def test_altered_or_unknown_models_are_refused(chest, cli):
    package = Path(shutil.copytree(shipped_root() / "bundles/msh_cnn", "package"))
    torch.save({}, package / "models/model.pt")
    assert "not the file that was packaged" in cli("predict", chest, "-o", "out", "-m", package).error()
    manifest = package / "models/manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": ', '"format_version": 9'))
    assert "format version 9" in cli("predict", chest, "-o", "out", "-m", package).error()
    assert "no such model" in cli("predict", chest, "-o", "out", "-m", "msh").error()


@pytest.mark.parametrize(
    ("setting", "value", "step"),
    [
        ("scans.sampler.window", lambda hu, _: (hu + 1000).div(1350).clamp(0, 1), "sampling and window"),
        ("scans.views._centred", lambda count, field: (torch.arange(count) - count / 2) * field / count, "sampling"),
        ("candidates.blobs.CEILING_HU", 300, "candidate finder"),
        ("candidates.aeration.TISSUE_HU", -700, "lung mask"),
        ("scans.pyramid.COARSE_SIGMA_MM", 4.0, "sampling for outlines"),
        ("networks.msh_cnn._standardised", lambda image: (image - 0.3) / 0.3, "network"),
    ],
)
def test_a_package_refuses_code_that_would_preprocess_otherwise(setting, value, step, monkeypatch):
    package = shipped_root() / "bundles/msh_cnn"
    network = with_weights(packaged_network(package), package / "models/model.pt")
    Detector.load(package, network)
    monkeypatch.setattr(f"lungfusion.{setting}", value)
    with pytest.raises(lungfusion.InputError, match=f"evaluated with other code: its {step}"):
        Detector.load(package, network)


def test_a_threshold_for_listed_candidates_is_not_applied_to_the_finders(phantom):
    scan, nodules = phantom
    detector = lungfusion.load_model().with_settings(calibrated_on="listed")
    assert len(detector.detect(scan, supplied=nodules.assign(seriesuid="chest")).scores) == len(nodules)
    with pytest.raises(lungfusion.InputError, match="fitted on listed candidates"):
        detector.detect(scan)


def test_predict_opens_no_connection_and_imports_no_monai_or_telemetry(phantom):
    write(slices_of(phantom[0]), Path("in"))
    script = "import lungfusion; lungfusion.predict('in', output='out'); print(*sys.modules)"
    output = run(sys.executable, "-c", NO_SOCKETS + script).split()
    assert "openvino" in output or torch.cuda.is_available()
    assert not {"CONNECTS", "monai", "mlflow", "dvc", "openvino_telemetry"} & set(output)


def test_a_real_scan_and_another_scanner(real_data):
    scans = [real_data / "lidc/LIDC-IDRI-0003", real_data / "siemens_chest"]
    findings = lungfusion.predict(scans).findings
    annotations = pd.read_csv(real_data / "luna16/annotations.csv")
    known = findings.seriesuid.isin(annotations.seriesuid)
    nodules = annotations[annotations.seriesuid.isin(findings.seriesuid)]
    assert hits(findings[known][XYZ].to_numpy(), nodules).any(axis=0).tolist() == [True] * 3
    assert (~known).sum() <= 15
