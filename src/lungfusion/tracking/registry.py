"""Reach the model registry."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from lungfusion.errors import InputError, root_cause
from lungfusion.tracking.connection import connect, storage_fault, tracking_uri

PACKAGE_ARTIFACT = "package"


@contextmanager
def registry(subject: str) -> Iterator[MlflowClient]:
    """A client, with MLflow's fluent API pointed at the same store, and its errors in one line."""
    exported: Any = os.environ.get("MLFLOW_TRACKING_URI")
    try:
        if re.match("databricks-uc|uc:", os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri()):
            raise InputError(
                f"{subject}: Unity Catalog cannot hold this registry, which needs tags with dots and in search "
                "results; set MLFLOW_REGISTRY_URI to an MLflow server"
            )
        client = connect()
        mlflow.set_tracking_uri(client.tracking_uri)
        yield client
    except Exception as error:
        if fault := storage_fault(error):
            raise InputError(f"{subject}: {fault}") from error
        # SQLite's error is a full disk, not a wrong name or address.
        if not isinstance(error, MlflowException) or isinstance(root_cause(error), sqlite3.OperationalError):
            raise
        cause = " ".join(error.message.split())[:200]
        raise InputError(
            f"{subject}: MLflow says: {cause}; check MLFLOW_TRACKING_URI, `lungfusion models` and the disk"
        ) from error
    finally:
        mlflow.set_tracking_uri(exported)  # it sets the variable too, which would pin later calls to this project


def download_package(uri: str, folder: Path) -> Path:
    """Without the logged code, whose hundreds of files are a request each."""
    with registry(uri):
        files, package = get_artifact_repository(uri), f"artifacts/{PACKAGE_ARTIFACT}"
        if not files.list_artifacts(package):
            raise InputError(f"{uri}: is not a lungfusion model; register one with `lungfusion register`")
        return Path(files.download_artifacts(package, str(folder)))


def versions_of(client: MlflowClient, name: str | None = None) -> list[ModelVersion]:
    """Oldest first. The name is compared here, so that it never becomes part of a query."""
    versions, token = [], None
    while True:
        page = client.search_model_versions(page_token=token)
        versions += [version for version in page if name in (None, version.name)]
        if not (token := page.token):
            return sorted(versions, key=lambda version: (version.name, int(version.version)))
