"""The registry's tags that several commands read."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

if TYPE_CHECKING:
    from lungfusion.detection.manifest import Manifest

PACKAGE_TAG = "package"
TEST_SET_TAG = "frozen_test_set"
FindCommit = Callable[["Manifest"], str | None]
"""The commit that now holds all that a package was made from, if there is one."""


def settle_commit(client: MlflowClient, version: ModelVersion, manifest: Manifest, find_commit: FindCommit) -> bool:
    """Whether a commit holds the version's source and settings. If one has come to since, the tags now name it."""
    if version.tags.get("dirty") == "False":
        return True
    if commit := find_commit(manifest):
        client.set_model_version_tag(version.name, version.version, "commit", commit)
        client.set_model_version_tag(version.name, version.version, "dirty", "False")
    return commit is not None
