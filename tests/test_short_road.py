"""The cheapest trip through the real DVC and MLflow. test_pipeline.py, which is slow, takes the whole one."""

from pathlib import Path

from mlflow import MlflowClient
from processes import new_project, run, set_params
from served import package_with

from lungfusion.training.bundles import build


def test_dvc_prepares_a_store_from_which_a_model_learns_and_on_which_one_is_promoted(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(new_project(tmp_path / "project", patients=6))
    set_params(Path(), split={"test": 0.17, "validation": 0.4})
    assert "Running stage 'prepare'" in run("dvc", "repro", "split")
    assert "Running stage" not in run("dvc", "repro", "split")

    budget = {"epochs": 3, "steps_per_epoch": 20, "batch_size": 16, "val_interval": 3, "fusion_steps": 1}
    (session,) = build(Path("bundles/mfmpf"), ["train"], budget, "session")
    session.run()
    assert session.evaluator.state.metrics["val_auc"] > 0.85

    package, _ = package_with(tmp_path / "package")
    assert cli("register", package).status == 0
    demo = Path("configs/promotion/demo.yaml").read_text()
    Path("one_scan.yaml").write_text(demo.replace("min_scans: 2", "min_scans: 1").replace("nodules: 5", "nodules: 1"))
    assert cli("promote", "msh_cnn", "--policy", "one_scan.yaml").out.endswith("version 1 is now the champion\n")
    assert str(MlflowClient("sqlite:///mlflow.db").get_model_version_by_alias("msh_cnn", "champion").version) == "1"
