"""What release 0.1.0 stored, written by that release's own code from the repository's history."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import LEARNS, REPOSITORY, TINY, run, set_params

import lungfusion
from lungfusion.locations import MODELS
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ

COMMIT = "aceb4b1"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", COMMIT], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip("the repository's history is not here")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


def released(release, *arguments, cwd=None):
    return run(sys.executable, "-m", "lungfusion", *arguments, cwd=cwd, PYTHONPATH=str(release / "src"))


@pytest.mark.parametrize("name", MODELS)
def test_a_package_scores_as_it_did_and_keeps_its_version_also_as_an_export(release, name, phantom, cli):
    scan, nodules = phantom
    write_volume_file(Path("chest.mha"), scan)
    points = pd.concat([nodules[XYZ] + shift for shift in (0, 2, 4, 9)])
    points.assign(seriesuid="chest").to_csv("points.csv")
    released(release, "predict", "chest.mha", "--candidates", "points.csv", "-m", name, "-o", "then")
    package = release / "bundles" / name
    assert cli("export", package, "-o", "zoo").status == 0
    for model in (package, "zoo"):
        scores = lungfusion.predict("chest.mha", candidates="points.csv", model=model).scores
        np.testing.assert_allclose(scores.probability, pd.read_csv("then/scores.csv").probability, atol=1e-4)
    assert lungfusion.load_model(package).manifest.version in Path("then/chest/report.html").read_text()
    assert json.loads(Path("zoo/models/manifest.json").read_text())["format_version"] == 3


def test_a_package_is_refused_by_code_that_windows_otherwise(release, monkeypatch):
    monkeypatch.setattr("lungfusion.scans.sampler.window", lambda hu, _: (hu + 1000).div(1350).clamp(0, 1))
    with pytest.raises(lungfusion.InputError, match="sampling and window"):
        lungfusion.load_model(release / "bundles/msh_cnn")


@pytest.mark.slow
def test_a_project_with_its_store_split_and_registry(release, phantom, cli, monkeypatch):
    released(release, "init", "project")
    monkeypatch.chdir("project")
    Path("configs/phantoms.yaml").write_text("patients: 8\nseed: 1\n")
    set_params(Path(), msh_cnn=LEARNS)
    run("dvc", "repro", "package@msh_cnn")
    released(release, "register")
    released(release, "promote", "msh_cnn", "--policy", "demo")
    write_volume_file(Path("chest.mha"), phantom[0])

    assert "`lungfusion upgrade`" in run("lungfusion", "predict", "chest.mha", "-o", "out", "-m", "models:/msh_cnn/1")
    assert "already models:/msh_cnn/1" in cli("register").out
    assert "now models:/again/1" in cli("register", "models:/msh_cnn@champion", "--name", "again").out
    assert "now the champion" in cli("promote", "again", "--policy", "demo").out
    assert "now models:/msh_cnn/2" in cli("register", "msh_cnn").out
    assert "frozen" not in cli("promote", "msh_cnn", "--policy", "demo").err

    for model, folder in (("models:/msh_cnn/1", "zoo"), (release / "bundles/mfmpf", "other")):
        assert cli("export", model, "-o", folder).status == 0
        monai = (sys.executable, "-m", "monai.bundle", "run", "--bundle_root", folder, "--config_file")
        flags = [part for key, value in (TINY | {"fusion_steps": 1}).items() for part in (f"--{key}", value)]
        run(*monai, f"{folder}/configs/train.yaml", *flags, "--initial_weights", f"{folder}/models/model.pt")
        run(*monai, str([f"{folder}/configs/{name}.yaml" for name in ("train", "evaluate")]), "--output_dir", "scored")
        assert json.loads(Path("scored/metrics.json").read_text())["auc"] > 0.8
    run(*monai, "other/configs/inference.yaml", "--dataset_dir", "chest.mha", "--output_dir", "found")
    assert len(pd.read_csv("found/findings.csv"))

    Path("src/mine.py").touch()
    assert "commit them first" in cli("upgrade").error()
    run("git", "add", "--all")
    run("git", "commit", "-m", "Before the upgrade")
    run("lungfusion", "upgrade")
    set_params(Path(), msh_cnn=TINY | {"initial_weights": str(release / "bundles/msh_cnn/models/model.pt")})
    run("dvc", "repro", "package@msh_cnn")
    # One validation patient is too few to replace the parent.
    assert lungfusion.load_model(release / "bundles/msh_cnn").manifest.version in run("lungfusion", "register")
