"""Make a package a version in the model registry."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from lungfusion.datasets.phantom import make_phantom
from lungfusion.detection.detector import Detector
from lungfusion.detection.loading import open_package
from lungfusion.errors import InputError
from lungfusion.files import read_json
from lungfusion.registry.tags import PACKAGE_TAG, FindCommit, settle_commit
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.serving.pyfunc import pyfunc_arguments, without_example_warning
from lungfusion.tables import XYZ
from lungfusion.tracking.connection import experiment_id, project_lock
from lungfusion.tracking.registry import registry, versions_of
from lungfusion.tracking.runs import training_run

MAX_DESCRIPTION = 5000  # MLflow's column, which PostgreSQL holds it to
LINEAGE_TAGS = ("commit", "dirty", "data_hash", "split_hash", "weights_sha256")
# It runs the code that was logged with the model: an already imported lungfusion would take its place.
TRIAL = """
import pathlib, sys, mlflow.pyfunc, pandas
scan = pandas.DataFrame({"scan": [pathlib.Path("trial.mha").read_bytes()], "filename": ["trial.mha"]})
scan["candidates"] = sys.argv[2]
model = mlflow.pyfunc.load_model(sys.argv[1])
assert list(model.predict(scan)) == model.metadata.get_output_schema().input_names()
"""


def register(model: str, name: str | None, find_commit: FindCommit) -> tuple[ModelVersion, bool]:
    """The version that holds this package, and whether it is new."""
    with open_package(model) as package:
        manifest = Detector.load(package, name=model).manifest
        name = name or manifest.name
        with registry(name) as client, project_lock("registry"):
            if existing := _holding(client, name, manifest.version):
                settle_commit(client, existing[0], manifest, find_commit)
                return existing[0], False
            lineage = read_json(package / "models" / "lineage.json")
            tags = {key: str(lineage[key]) for key in LINEAGE_TAGS} | {
                PACKAGE_TAG: manifest.version,
                "datasets": ", ".join(lineage["datasets"]),
                **{key: str(manifest.metrics[key]) for key in ("cpm", "auc", "scans", "nodules")},
            }
            if origin := manifest.metrics.get("calibration") or manifest.metrics.get("fine_tuning"):
                tags["parent"] = origin["parent"]
            run = training_run(client, lineage["weights_sha256"])
            experiment = client.get_run(run).info.experiment_id if run else experiment_id(client)
            logged = client.create_logged_model(experiment, manifest.name, source_run_id=run, tags=tags)
            with TemporaryDirectory(prefix="lungfusion-") as staging, without_example_warning():
                arguments = pyfunc_arguments(package, Path(staging))
                uri = mlflow.pyfunc.log_model(model_id=logged.model_id, **arguments).model_uri
            client.finalize_logged_model(logged.model_id, "READY")
            _try_in_fresh_process(uri, client.tracking_uri, model)
            _ensure_registered_model(client, name)
            card = _description((package / "docs" / "README.md").read_text(encoding="utf-8"))
            version = client.create_model_version(name, uri, run, tags, description=card, model_id=logged.model_id)
            # Another machine may have registered the same package meanwhile. The earlier version stands.
            first = _holding(client, name, manifest.version)[0]
            if first.version != version.version:
                client.delete_model_version(name, version.version)
            settle_commit(client, first, manifest, find_commit)
            return first, first.version == version.version


def _description(card: str) -> str:
    text, more = card.partition("\n## Use")[0], "\n\nThe rest is in the package's docs/README.md."
    return text if len(text) <= MAX_DESCRIPTION else text[: MAX_DESCRIPTION - len(more)].rpartition("\n\n")[0] + more


def _holding(client: MlflowClient, name: str, package: str) -> list[ModelVersion]:
    return [version for version in versions_of(client, name) if version.tags.get(PACKAGE_TAG) == package]


def _ensure_registered_model(client: MlflowClient, name: str) -> None:
    try:
        client.create_registered_model(
            name, description="Lung nodule detection. Research software, not a medical device."
        )
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _try_in_fresh_process(uri: str, tracking_uri: str, model: str) -> None:
    with TemporaryDirectory(prefix="lungfusion-") as folder:
        phantom, nodules = make_phantom(seed=0)
        write_volume_file(Path(folder, "trial.mha"), phantom)
        environment = os.environ | {"MLFLOW_TRACKING_URI": tracking_uri}
        command = [sys.executable, "-c", TRIAL, uri, nodules[XYZ].to_csv(index=False)]
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        cause = (result.stderr.strip().splitlines() or [f"exit status {result.returncode}"])[-1][:300]
        raise InputError(f"{model}: failed in a fresh process ({cause}), so it was not registered; package it again")
