"""The pipeline through the real DVC and MLflow."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient
from processes import TINY, new_project, run, set_params

import lungfusion
from lungfusion.datasets.store import open_store
from lungfusion.locations import MODELS
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tracking.lineage import fingerprints


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("built") / "project")
    run("dvc", "repro", cwd=project)
    run("git", "add", "--all", cwd=project)
    run("git", "commit", "-m", "Reproduce", cwd=project)
    return project


@pytest.fixture
def project(built, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "project"))
    return Path.cwd()


def stages_run(*command):
    return re.findall(r"Running stage '(.+)'", run(*command))


def logged_runs(project):
    client = MlflowClient(f"sqlite:///{project}/mlflow.db")
    experiments = [each.experiment_id for each in client.search_experiments()]
    return client, client.search_runs(experiments, order_by=["start_time"])


def test_a_second_repro_does_nothing_and_the_shipped_weights_are_untouched(project):
    assert stages_run("dvc", "repro") == []
    assert run("git", "status", "--porcelain") == ""


def test_one_models_parameter_reruns_that_model_alone_and_a_seed_repeats(project):
    files = [project / "outputs/msh_cnn" / name for name in ("metrics.json", "package/models/model.pt")]
    before = [path.read_bytes() for path in files]
    set_params(project, msh_cnn={"val_negatives": 6000})  # more than there are, so that nothing else changes
    assert stages_run("dvc", "repro") == ["configure", "train@msh_cnn", "evaluate@msh_cnn", "package@msh_cnn"]
    assert [path.read_bytes() for path in files] == before


def test_metrics_and_plots_reach_dvc_and_mlflow(project):
    metrics = json.loads(run("dvc", "metrics", "show", "--json"))[""]["data"]
    plots = json.loads(run("dvc", "plots", "show", "--json"))
    assert "errors" not in plots and {"FROC", "ROC", "Training loss"} <= set(plots["data"])
    client, runs = logged_runs(project)
    for model in MODELS:
        (logged,) = (each for each in runs if each.data.tags["model"] == model)
        assert logged.data.metrics["test/cpm"] == metrics[f"outputs/{model}/metrics.json"]["data"]["cpm"]
        assert logged.data.tags["mlflow.source.git.commit"] == run("git", "rev-parse", "HEAD~").strip()
        assert logged.data.tags["dirty"] == "False"
        artifacts = Path(client.download_artifacts(logged.info.run_id, ""))
        assert (artifacts / "evaluation/froc.png").exists()
        assert not any(b"phantom-1-" in path.read_bytes() for path in artifacts.rglob("*.*"))
    levels = pd.read_csv("outputs/mfmpf/evaluation/levels.csv")
    assert levels.level.value_counts().to_dict() == {"slice": 15, "perspective": 15, "volume": 5, "final": 1}
    assert run("lungfusion", "compare").count("not comparable: phantoms") == 2


def test_a_registered_model_survives_moving_the_project(project, phantom, cli, monkeypatch):
    assert "now models:/msh_cnn/1" in cli("register", "outputs/msh_cnn/package").out
    assert "already models:/msh_cnn/1" in cli("register", "outputs/msh_cnn/package").out
    refusals = cli("promote", "msh_cnn")
    assert refusals.status == 1 and "trained on phantoms" in refusals.err and "uncommitted" not in refusals.err
    assert "trained on patients of the test set" in cli("promote", "msh_cnn", "--store", "outputs/store").err
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    write_volume_file(Path("chest.mha"), phantom[0])
    scores = [lungfusion.predict("chest.mha", model=m).scores for m in ("models:/msh_cnn/1", "outputs/msh_cnn/package")]
    pd.testing.assert_frame_equal(*scores)
    assert "MLflow says" in cli("predict", "chest.mha", "-o", "out", "-m", "models:/msh_cnn@nobody").error()


def test_figures_on_patients_that_the_weights_saw_are_refused(project, cli):
    path = Path("outputs/msh_cnn/training/0/lineage.json")
    seen = sorted(fingerprints(open_store("outputs/store")))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"seen": seen}))
    assert "saw test patients" in cli("stage", "evaluate", "msh_cnn").error()


def test_an_export_of_private_weights_holds_no_patient_hash(project, cli):
    assert cli("export", "outputs/msh_cnn/package", "-o", "zoo").status == 0
    assert json.loads(Path("zoo/models/lineage.json").read_text())["seen"] == []
    assert lungfusion.load_model("zoo").manifest.name == "msh_cnn"


def test_an_unfinished_training_is_not_packaged(project, cli):
    Path("outputs/msh_cnn/training/0/lineage.json").unlink()
    assert "has not finished" in cli("stage", "package", "msh_cnn").error()


@pytest.mark.slow
def test_a_transform_that_the_package_would_skip_is_refused(project, cli):
    config = Path("bundles/msh_cnn/configs/inference.yaml")
    extra = "    - {_target_: ShiftIntensityd, keys: image, offset: 30}\npostprocessing:"
    config.write_text(config.read_text().replace("postprocessing:", extra, 1))
    assert "compiled model disagrees" in cli("stage", "package", "msh_cnn").error()


@pytest.mark.slow
def test_a_runs_data_comes_back_from_what_it_logged(project, tmp_path):
    run("dvc", "remote", "add", "--default", "remote", tmp_path / "remote")
    run("dvc", "push")
    client, runs = logged_runs(project)
    expected = Path("outputs/store/store.json").read_bytes()
    for gone in ("outputs", ".dvc/cache", "dvc.lock"):
        run("rm", "-r", gone)
    client.download_artifacts(runs[0].info.run_id, "data", ".")
    Path("data").rename("restored")
    run("dvc", "pull", "restored/store.dvc", "restored/split.json.dvc")
    assert Path("restored/store/store.json").read_bytes() == expected


@pytest.mark.slow
def test_a_queued_experiment_runs_its_own_code_and_logs_to_the_project(project):
    run("dvc", "exp", "run", "--temp", "-S", "msh_cnn.learning_rate=1e-5", "evaluate@msh_cnn")
    assert logged_runs(project)[1][-1].data.params["learning_rate"] == "1e-05"
    assert "1e-05" in run("dvc", "exp", "show", "--csv")


@pytest.mark.slow
def test_mlflow_run_makes_each_training_a_child(project):
    set_params(project, msh_cnn={"learning_rate": 1e-5, "network_def": {"width": 4}})
    run("mlflow", "run", ".", "--env-manager", "local", "-e", "package", "-P", "model=msh_cnn")
    *_, parent, child = logged_runs(project)[1]
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id and child.data.tags["dirty"] == "True"
    packaged = Path("outputs/msh_cnn/package/configs/train.yaml").read_text()
    assert "learning_rate: 0.00001" in packaged and "width: 4" in packaged


@pytest.mark.slow
def test_cross_validation_pools_one_submission(tmp_path):
    project = new_project(tmp_path / "folds", 9, split={"folds": 3}, msh_cnn=TINY | {"epochs": 1})
    run("dvc", "repro", cwd=project)
    for model in MODELS:
        outputs = project / "outputs" / model
        assert pd.read_csv(outputs / "evaluation/submission.csv").seriesuid.nunique() == 9
        assert json.loads((outputs / "metrics.json").read_text())["folds"] == 3
        assert (outputs / "package/models/model.pt").read_bytes() == (outputs / "training/refit/model.pt").read_bytes()
