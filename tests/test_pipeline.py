"""The pipeline through the real DVC and MLflow."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import raw_data
from mlflow import MlflowClient
from processes import LEARNS, TINY, new_project, run, set_params

import lungfusion
from lungfusion.datasets.splits import select_part
from lungfusion.datasets.store import open_store
from lungfusion.detection.manifest import read_manifest
from lungfusion.evaluation.froc import match
from lungfusion.locations import BUNDLES, MODELS
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tracking.patients import record_patients

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("built") / "project", msh_cnn=LEARNS)
    run("dvc", "repro", cwd=project)
    run("git", "add", "--all", cwd=project)
    run("git", "commit", "-m", "Reproduce", cwd=project)
    return project


@pytest.fixture
def project(built, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "project", symlinks=True))
    return Path.cwd()


def stages_run(*command):
    return re.findall(r"Running stage '(.+)'", run(*command))


def run_stages(cli, *stages):
    """In this process, which spares each its imports. `train msh_cnn` is a stage, and `msh_cnn` is all four."""
    for stage in stages:
        steps = [f"{step} {stage}" for step in ("train", "calibrate", "evaluate", "package")]
        for step in steps if stage in BUNDLES else [stage]:
            outcome = cli("stage", *step.split())
            assert outcome.status == 0, outcome.err


def run_shared_stages(cli, data="configs/phantoms.yaml"):
    prepare = f"prepare {data} --workers 1"
    run_stages(cli, "configure", "hash-weights", prepare, "split", "train lesion_seg", "calibrate lesion_seg")


def logged_runs(project):
    client = MlflowClient(f"sqlite:///{project}/mlflow.db")
    experiments = [each.experiment_id for each in client.search_experiments()]
    return client, client.search_runs(experiments, order_by=["start_time"])


def test_a_second_repro_does_nothing_and_the_shipped_weights_are_untouched(project):
    assert stages_run("dvc", "repro") == []
    assert run("git", "status", "--porcelain") == ""


def edit(path, old="", new="# edited\n"):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def stale_stages():
    """The stages that DVC finds out of date once the hashes are written. Later ones follow if an output changes."""
    run("dvc", "repro", "hash_weights")
    return set(json.loads(run("dvc", "status", "--json")))


def each(bundles, *stages):
    return {f"{stage}@{name}" for stage in stages for name in bundles}


@pytest.mark.parametrize(
    ("path", "stale"),
    [
        ("src/lungfusion/detection/scoring.py", each(BUNDLES, "calibrate", "evaluate", "package")),
        ("src/lungfusion/training/optimizers.py", each(BUNDLES, "train")),
        ("src/lungfusion/training/fusion.py", {"train@mfmpf"}),
        ("src/lungfusion/evaluation/plots.py", each(MODELS, "evaluate")),
        ("src/lungfusion/packaging/model_card.md.jinja", each(BUNDLES, "package")),
        ("src/lungfusion/training/outline_loss.py", {"train@lesion_seg"}),
        ("src/lungfusion/detection/merging.py", each(MODELS, "calibrate", "evaluate")),
        ("src/lungfusion/batches/batch.py", set()),
        ("bundles/mfmpf/configs/train.yaml", {"package@mfmpf"}),
    ],
)
def test_an_edit_makes_exactly_the_stages_that_use_it_stale(project, path, stale):
    edit(path)
    assert stale_stages() == stale


def test_a_new_import_is_followed(project):
    Path("src/ours.py").write_text("RATE = 1\n")
    edit("src/lungfusion/evaluation/plots.py", "import pandas", "import ours\nimport pandas")
    run("dvc", "repro", "hash_weights")
    run("dvc", "commit", "--force")
    edit("src/ours.py")
    assert stale_stages() == each(MODELS, "evaluate")


def test_a_scoring_setting_never_retrains(project):
    set_params(project, msh_cnn={"scoring": {"candidates_per_scan": 60, "prefilter_threshold": 50}})
    assert stages_run("dvc", "repro") == ["configure", "calibrate@msh_cnn", "evaluate@msh_cnn", "package@msh_cnn"]
    assert lungfusion.load_model("outputs/msh_cnn/package").manifest.scoring.prefilter_threshold == 50


def test_new_contents_of_the_initial_weights_retrain(project):
    shutil.copyfile("outputs/msh_cnn/training/0/model.pt", "start.pt")
    set_params(project, msh_cnn={"initial_weights": "start.pt"})
    stale = each(["msh_cnn"], "train", "calibrate", "package")
    assert stale_stages() == stale
    run("dvc", "commit", "--force")
    assert stages_run("dvc", "repro") == []
    shutil.copyfile("bundles/msh_cnn/models/model.pt", "start.pt")
    assert stale_stages() == stale
    Path("start.pt").unlink()
    set_params(project, msh_cnn={"initial_weights": None})
    assert stale_stages() == stale


def test_one_models_parameter_reruns_that_model_alone_and_a_seed_repeats(project):
    files = [project / "outputs/msh_cnn" / name for name in ("metrics.json", "package/models/model.pt")]
    before = [path.read_bytes() for path in files]
    set_params(project, msh_cnn={"val_negatives": 6000})  # more than there are, so that nothing else changes
    stages = [f"{stage}@msh_cnn" for stage in ("train", "calibrate", "evaluate", "package")]
    assert stages_run("dvc", "repro") == ["configure", *stages]
    assert [path.read_bytes() for path in files] == before


def test_the_training_learns(project):
    metrics = json.loads(Path("outputs/msh_cnn/metrics.json").read_text())
    assert metrics["auc"] > 0.9 and metrics["cpm"] > metrics["baseline"]["cpm"] + 0.3


@pytest.mark.parametrize("model", MODELS)
def test_the_pipelines_figures_equal_predict_followed_by_froc(project, cli, model):
    test = select_part(open_store("outputs/store"), "outputs/split.json", 0, "test")
    Path("scans").mkdir()
    for volume, name in test.volumes.seriesuid.items():
        write_volume_file(Path(f"scans/{name}.mha"), test.scan(volume))
    test.nodules.assign(seriesuid=test.volumes.seriesuid[test.nodules.volume].to_numpy()).to_csv("truth.csv")
    test.excluded.assign(seriesuid=test.volumes.seriesuid[test.excluded.volume].to_numpy()).to_csv("excluded.csv")
    test.volumes.seriesuid.to_csv("list.csv", index=False)
    assert cli("predict", "scans", "-o", "out", "-m", f"outputs/{model}/package", "--workers", 1).status == 0
    tables = ("--annotations", "truth.csv", "--excluded", "excluded.csv", "--seriesuids", "list.csv")
    assert cli("froc", "out/scores.csv", *tables, "-o", "froc").status == 0

    ours, pipelines = (json.loads(Path(each, "metrics.json").read_text()) for each in ("froc", f"outputs/{model}"))
    assert ours == {key: pipelines[key] for key in ours}
    findings = pd.read_csv("out/findings.csv").rename(columns={"probability": "score"})
    truth, excluded = pd.read_csv("truth.csv"), pd.read_csv("excluded.csv")
    at_threshold = match(findings, truth, excluded, list(test.volumes.seriesuid), "seriesuid").above(0)
    assert at_threshold == {key: pipelines["at_threshold"][key] for key in at_threshold}


def test_test_labels_choose_nothing(project, cli):
    manifest = Path("outputs/msh_cnn/detector/0/models/manifest.json")
    before, nodules = json.loads(manifest.read_text()), np.load("outputs/store/nodules.npy")
    tested = select_part(open_store("outputs/store"), "outputs/split.json", 0, "test").volumes.index
    Path("outputs/store/nodules.npy").unlink()
    np.save("outputs/store/nodules.npy", nodules[~np.isin(nodules["volume"], tested)])
    assert cli("stage", "calibrate", "msh_cnn").status == 0
    after = json.loads(manifest.read_text())
    assert (after["scoring"], after["operating_point"]) == (before["scoring"], pytest.approx(before["operating_point"]))


def test_a_project_registers_and_serves_the_code_that_it_trained_with(project, phantom, cli):
    edit("src/lungfusion/scans/sampler.py", "low, high = window_hu", "low, high = window_hu[0], 200")
    assert "evaluated with other code" in run("lungfusion", "register", "outputs/msh_cnn/package", status=1)
    for stage in ("calibrate", "package"):
        run("lungfusion", "stage", stage, "msh_cnn")
    run("lungfusion", "register", "outputs/msh_cnn/package")
    (logged,) = Path("mlruns").rglob("code/lungfusion/scans/sampler.py")
    assert "window_hu[0], 200" in logged.read_text()
    write_volume_file(Path("chest.mha"), phantom[0])
    run("lungfusion", "predict", "chest.mha", "-o", "out", "-m", "models:/msh_cnn/1")
    with pytest.raises(lungfusion.InputError, match="its sampling and window gave other values"):
        lungfusion.load_model("models:/msh_cnn/1")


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
    assert cli("promote", "msh_cnn", "--policy", "demo").out.endswith("version 1 is now the champion\n")
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    write_volume_file(Path("chest.mha"), phantom[0])
    scores = [
        lungfusion.predict("chest.mha", model=m).scores for m in ("models:/msh_cnn@champion", "outputs/msh_cnn/package")
    ]
    pd.testing.assert_frame_equal(*scores)
    assert "MLflow says" in cli("predict", "chest.mha", "-o", "out", "-m", "models:/msh_cnn@nobody").error()


def test_figures_on_patients_that_the_weights_saw_are_refused(project, cli):
    path = Path("outputs/msh_cnn/detector/0/models/lineage.json")
    seen = record_patients(open_store("outputs/store"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"seen": seen}))
    assert "saw test patients" in cli("stage", "evaluate", "msh_cnn").error()

    # Through a parent, they are named before any training.
    shutil.copytree("outputs/msh_cnn/training/0", "parent")
    shutil.copyfile(path, "parent/lineage.json")
    set_params(project, msh_cnn={"initial_weights": "parent/model.pt"})
    assert cli("stage", "configure").status == cli("stage", "hash-weights").status == 0
    tested = json.loads(Path("outputs/split.json").read_text())["folds"]["0"]["test"]
    assert ", ".join(tested) in cli("stage", "train", "msh_cnn").error()


def fine_tune(cli, project, parent, min_patients, **settings):
    set_params(
        project, msh_cnn=TINY | settings | {"initial_weights": parent}, evaluation={"min_patients": min_patients}
    )
    run_stages(cli, "configure", "hash-weights", "msh_cnn")
    card = Path("outputs/msh_cnn/package/docs/README.md").read_text()
    return json.loads(Path("outputs/msh_cnn/metrics.json").read_text())["fine_tuning"], card


@pytest.mark.parametrize(("parent", "min_patients", "verdict"), [("parent", 1, "worse"), ("model.pt", 5, "too_few")])
def test_a_wrecked_fine_tuning_leaves_its_parent_in_the_package(project, cli, parent, min_patients, verdict):
    shutil.copytree("outputs/msh_cnn/package", "parent")
    shutil.copyfile("parent/models/model.pt", "model.pt")
    tuning, card = fine_tune(cli, project, parent, min_patients, learning_rate=0.05)
    assert (tuning["verdict"], tuning["test"]["cpm_gain"]) == (verdict, 0) and "the parent is kept unchanged" in card
    assert Path("outputs/msh_cnn/package/models/model.pt").read_bytes() == Path("model.pt").read_bytes()
    same_version = (
        lungfusion.load_model("outputs/msh_cnn/package").manifest.version == read_manifest(Path("parent")).version
    )
    assert same_version == (parent == "parent")


def test_added_patients_move_nobody_even_if_the_outputs_were_deleted(project, cli):
    assert cli("register", "outputs/msh_cnn/package").status == 0
    assert cli("promote", "msh_cnn", "--policy", "demo").status == 0
    before = json.loads(Path("outputs/split.json").read_text())["folds"]["0"]
    for patients in (11, 13):
        Path("configs/phantoms.yaml").write_text(f"patients: {patients}\nseed: 1\n")
        run("dvc", "repro", "split")
        after = json.loads(Path("outputs/split.json").read_text())["folds"]["0"]
        assert all(set(before[part]) <= set(after[part]) for part in before)
        before = after
        if patients == 11:
            Path("outputs/split.json").unlink()
    assert cli("register", "outputs/mfmpf/package", "--name", "msh_cnn").status == 0
    outcome = cli("promote", "msh_cnn", "--policy", "demo")
    assert "after it was frozen are left out (1)" in outcome.err and "champion" in outcome.out


def test_an_export_of_private_weights_holds_no_patient_hash(project, cli):
    edit("outputs/msh_cnn/package/docs/README.md", new="## Patients trained on\n")
    assert cli("export", "outputs/msh_cnn/package", "-o", "zoo").status == 0
    lineage = Path("zoo/models/lineage.json").read_text()
    assert json.loads(lineage)["seen"] == [] and open_store("outputs/store").digest not in lineage
    assert f"Version `{lungfusion.load_model('zoo').manifest.version}`" in Path("zoo/docs/README.md").read_text()


def test_an_unfinished_training_is_not_calibrated(project, cli):
    Path("outputs/msh_cnn/training/0/lineage.json").unlink()
    assert "has not finished" in cli("stage", "calibrate", "msh_cnn").error()


def test_a_transform_that_the_package_would_skip_is_refused(project, cli):
    config = Path("bundles/msh_cnn/configs/inference.yaml")
    extra = "    - {_target_: ShiftIntensityd, keys: scan, offset: 30}\ninferer:"
    config.write_text(config.read_text().replace("inferer:", extra, 1))
    assert "was never evaluated" in cli("stage", "package", "msh_cnn").error()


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


def test_a_queued_experiment_runs_its_own_code_and_logs_to_the_project(project):
    run("dvc", "exp", "run", "--temp", "-S", "msh_cnn.learning_rate=1e-5", "-S", "msh_cnn.epochs=1", "train@msh_cnn")
    assert logged_runs(project)[1][-1].data.params["learning_rate"] == "1e-05"
    assert "1e-05" in run("dvc", "exp", "show", "--csv")


def test_the_gate_takes_an_experiment_once_it_is_committed(project, cli):
    run("dvc", "exp", "run", "-S", "msh_cnn.learning_rate=0.002", "-S", "msh_cnn.epochs=1", "package@msh_cnn")
    assert cli("register", "outputs/msh_cnn/package").status == 0
    assert "uncommitted" in cli("promote", "msh_cnn").err
    edit("params.yaml", "0.002", "0.004")
    run("git", "commit", "-am", "Other settings than the experiment's")
    assert "uncommitted" in cli("promote", "msh_cnn").err
    edit("params.yaml", "0.004", "0.002")
    run("git", "commit", "-am", "The winner")
    refusals = cli("promote", "msh_cnn").err
    assert "phantoms" in refusals and "uncommitted" not in refusals
    assert run("git", "rev-parse", "HEAD")[:8] in (shown := cli("models").out) and "dirty" not in shown


def test_mlflow_run_makes_each_training_a_child(project):
    set_params(project, msh_cnn=TINY | {"learning_rate": 1e-5, "network_def": {"width": 4}})
    run("mlflow", "run", ".", "--env-manager", "local", "-e", "package", "-P", "model=msh_cnn")
    *_, parent, child = logged_runs(project)[1]
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id and child.data.tags["dirty"] == "True"
    packaged = Path("outputs/msh_cnn/package/configs/train.yaml").read_text()
    assert "learning_rate: 0.00001" in packaged and "width: 4" in packaged


def test_cross_validation_pools_one_submission(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(new_project(tmp_path / "folds", 8, split={"folds": 2}, msh_cnn=TINY | {"epochs": 1}))
    run_shared_stages(cli)
    run_stages(cli, *MODELS)
    for model in MODELS:
        outputs = Path("outputs", model)
        assert pd.read_csv(outputs / "evaluation/submission.csv").seriesuid.nunique() == 8
        assert json.loads((outputs / "metrics.json").read_text())["folds"] == 2
        assert (outputs / "package/models/model.pt").read_bytes() == (outputs / "training/refit/model.pt").read_bytes()


def test_weights_trained_on_a_list_get_their_threshold_on_what_they_will_read(tmp_path, cli, monkeypatch):
    truth, source = raw_data.luna16(tmp_path / "raw", 8), {"kind": "luna16", "candidates": "candidates_V2.csv"}
    monkeypatch.chdir(new_project(tmp_path / "project", sources=[source], recipe="own", data="../raw"))
    run_shared_stages(cli, "../raw")
    run_stages(cli, "train msh_cnn")
    outputs = Path("outputs/msh_cnn")
    for candidates, on_list in (("finder", False), ("listed", True)):
        set_params(Path(), evaluation={"candidates": candidates})
        run_stages(cli, "configure", "calibrate msh_cnn", "evaluate msh_cnn", "package msh_cnn")
        assert lungfusion.load_model(outputs / "package").manifest.calibrated_on == candidates
        marks = pd.read_csv(outputs / "evaluation/submission.csv")
        assert (len(marks) == 2 * truth.seriesuid.isin(marks.seriesuid).sum()) == on_list
        assert ("listed_candidates" in json.loads((outputs / "metrics.json").read_text())) != on_list


def test_lesion_seg_learns_from_phantoms_and_goes_with_the_detector(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(new_project(tmp_path / "outlined", 14))
    edit("configs/phantoms.yaml", new="masses: 0.5\n")
    run_shared_stages(cli)
    run_stages(cli, "evaluate lesion_seg", "package lesion_seg", "msh_cnn")
    figures = json.loads(Path("outputs/lesion_seg/metrics.json").read_text())["0"]
    assert figures["real_nodules"]["dice"] > 0.75 and figures["implanted_masses"]["found"] > 0.5
    carried, own = (
        read_manifest(Path(f"outputs/{name}")) for name in ("msh_cnn/package/lesion_seg", "lesion_seg/package")
    )
    assert carried.version == own.version != read_manifest(Path("bundles/lesion_seg")).version

    assert cli("export", "outputs/msh_cnn/package", "-o", "zoo").status == 0
    assert json.loads(Path("zoo/lesion_seg/models/lineage.json").read_text())["seen"] == []
    lungfusion.load_model("zoo")
    shutil.copytree("bundles/lesion_seg/models", "zoo/lesion_seg/models", dirs_exist_ok=True)
    with pytest.raises(lungfusion.InputError, match="not the one that the detector was evaluated with"):
        lungfusion.load_model("zoo")
