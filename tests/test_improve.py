"""docs/improve.md, command by command, on phantoms and against a team's servers."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from mlflow.store.artifact import s3_artifact_repo
from processes import FEW, REPOSITORY, run, set_params
from served import package_with
from team_servers import BUCKET, team_servers

from lungfusion.candidates.matching import hits
from lungfusion.datasets.phantom import make_phantom
from lungfusion.detection.manifest import read_manifest
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import POINT, XYZ
from lungfusion.tracking.connection import connect
from lungfusion.tracking.runs import RunLog

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bucket():
    with team_servers() as listing:
        yield listing


def write_scans(folder, seed, count):
    folder.mkdir(parents=True)
    truth = []
    for scan, nodules in (make_phantom(seed, index) for index in range(count)):
        write_volume_file(folder / f"{scan.seriesuid}.mha", scan)
        truth.append(nodules.assign(seriesuid=scan.seriesuid)[[*POINT, "diameter_mm"]])
    return pd.concat(truth, ignore_index=True)


def correct(path, truth):
    """As a reader would: delete the false findings, and add the nodules that were missed."""
    findings, rows = pd.read_csv(path), []
    for series, nodules in truth.groupby("seriesuid"):
        found = findings[findings.seriesuid == series]
        on_nodule = hits(found[XYZ].to_numpy(), nodules)
        rows += [found[on_nodule.any(axis=1)], nodules[~on_nodule.any(axis=0)]]
    pd.concat(rows).astype({"finding": "Int64", "image_number": "Int64"}).to_csv(path, index=False)


def test_from_the_shipped_weights_to_a_promoted_challenger(bucket, tmp_path, cli, monkeypatch):
    site = tmp_path / "site"
    for name, seed, count in (("test", 31, 3), ("tune", 32, 5)):
        write_scans(site / name, seed, count).to_csv(site / name / "labels.csv", index=False)
    unlabelled = write_scans(site / "new", 33, 2)
    package_with(tmp_path / "quick/bundles/msh_cnn", candidates=FEW["scoring"]["candidates_per_scan"])
    monkeypatch.setattr("lungfusion.detection.loading.shipped_root", lambda: tmp_path / "quick")

    page = (REPOSITORY / "docs/improve.md").read_text().partition("## What fine-tuning does")[0]
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.replace("/data/site", str(site)), re.DOTALL):
        if language == "yaml":  # a budget and a sample to suit a test
            Path("params.yaml").write_text(block)
            small = FEW | {"epochs": 2, "steps_per_epoch": 10, "batch_size": 16, "val_negatives": 100}
            sources = [{"kind": "points", "found_per_scan": 60}]
            set_params(Path(), msh_cnn=small, sources=sources, evaluation={"min_patients": 2, "fp_per_scan": 0.5})
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            if program == "cd":
                monkeypatch.chdir(*arguments)
                policy = Path("configs/promotion/default.yaml")
                policy.write_text(policy.read_text().replace(": 20\n", ": 3\n"))
            elif program == "lungfusion":
                outcome = cli(*arguments)
                assert outcome.status == 0, outcome.out + outcome.err
                if arguments[0] == "predict":
                    correct(Path("out/new/findings.csv"), unlabelled)
            else:
                run(program, *arguments)

    client, package = connect(), Path("outputs/msh_cnn/package")
    champion, parent = client.get_model_version_by_alias("msh_cnn", "champion"), read_manifest(Path("out/calibrated"))
    assert (champion.version, champion.tags["parent"], champion.tags["dirty"]) == ("3", parent.version, "False")
    assert read_manifest(package).sha256["model.pt"] != parent.sha256["model.pt"]
    assert outcome.out.count(" approved by ") == 3 and not Path("mlflow.db").exists()
    assert client.get_run(champion.run_id).data.metrics["test/fine_tuning/test/parent_cpm"] > 0
    assert len(json.loads(Path("outputs/store/store.json").read_text())["volumes"]) == 7
    card, first = ((folder / "docs/README.md").read_text() for folder in (package, REPOSITORY / "bundles/msh_cnn"))
    inherited = first.partition("## Training data\n")[2].partition("\n## ")[0]
    assert f"Fine-tuned from `{parent.version}` on 6 patients" in card and "from: points" not in card
    assert all(line in card for line in inherited.splitlines()) and card.count("It looks for nodules") == 1

    set_params(Path(), msh_cnn={"initial_weights": "models:/msh_cnn@champion"})
    assert "write models:/msh_cnn/3" in cli("stage", "configure").error()
    run("git", "checkout", "params.yaml")

    # A colleague's clone, without the scans.
    run("dvc", "remote", "add", "--default", "team", f"s3://{BUCKET}/dvc")
    run("dvc", "remote", "modify", "team", "endpointurl", os.environ["MLFLOW_S3_ENDPOINT_URL"])
    for command in (["git", "add", "--all"], ["git", "commit", "-m", "Share"], ["dvc", "push"]):
        run(*command)
    shutil.rmtree(site)
    run("git", "clone", ".", tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    run("dvc", "pull", "--allow-missing")
    assert "already models:/msh_cnn/3" in cli("register").out
    assert "version 2 is the champion again" in cli("rollback", "msh_cnn").out
    assert bucket("dvc/") and any(key.endswith("model.onnx") for key in bucket("mlflow/"))


def test_an_experiment_whose_files_go_straight_to_s3(bucket, cli, capsys, monkeypatch):
    connect().create_experiment("direct", f"s3://{BUCKET}/direct")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "direct")
    # PostgreSQL, unlike SQLite, refuses a description that is longer than its column.
    card = Path(shutil.copytree(REPOSITORY / "bundles/mfmpf", "package"), "docs/README.md")
    card.write_text(card.read_text().replace("## Figures", "A long note.\n\n" * 500 + "## Figures"))

    def train():
        with RunLog("training", {}) as log:
            log.file(card)
        return log.run_id

    assert bucket(f"direct/{train()}/")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "boto3", None)
        s3_artifact_repo._cached_get_s3_client.cache_clear()  # a machine without boto3 would have no client either
        kept = train()
        assert "`servers` extra" in capsys.readouterr().err and Path("mlruns/direct", kept).is_dir()
        assert "`servers` extra" in cli("register", "package").error()
    assert "now models:/mfmpf/1" in cli("register", "package").out
    assert cli("export", "models:/mfmpf/1", "-o", "zoo").status == 0

    connect().create_experiment("nowhere", "s3://no-such-bucket")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "nowhere")
    assert Path("mlruns/nowhere", train()).is_dir() and "S3 says" in capsys.readouterr().err
