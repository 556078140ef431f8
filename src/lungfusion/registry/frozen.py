"""The test set that a model's first promotion freezes."""

from dataclasses import replace

from mlflow import MlflowClient

from lungfusion.datasets.store import Store
from lungfusion.files import hash_values
from lungfusion.registry.tags import TEST_SET_TAG
from lungfusion.tables import XYZ
from lungfusion.tracking.registry import versions_of

SCANS_TAG = "test_scans"  # on an approved version, whose tags can be longer than a model's
MAX_LISTED_SCANS = 9_000  # as many as fit in one


def identity(test: Store) -> str:
    """The test scans and their truth, whatever store or order they come in."""
    nodules = test.of_kind(test.nodules, "scan")
    truth = zip(
        test.volumes.hash[nodules.volume], nodules[[*XYZ, "diameter_mm"]].round(2).to_numpy().tolist(), strict=True
    )
    return hash_values(sorted(test.volumes.hash[test.volumes.kind == "scan"]), sorted(truth))[:16]


def frozen_part(client: MlflowClient, name: str, test: Store) -> Store | None:
    """`test` without the scans that joined it after it was frozen. None if frozen scans are missing or relabelled."""
    frozen = client.get_registered_model(name).tags.get(TEST_SET_TAG)
    if frozen in (None, identity(test)):
        return test
    listed = {mark for each in versions_of(client, name) for mark in each.tags.get(f"{SCANS_TAG}.{frozen}", "").split()}
    volumes = test.volumes[test.volumes.hash.map(_mark).isin(listed)]
    part = replace(test.select(set(volumes.patient_id)), volumes=volumes)
    return part if identity(part) == frozen else None


def freeze(client: MlflowClient, name: str, version: str, test: Store) -> None:
    scans = test.volumes.hash[test.volumes.kind == "scan"]
    if len(scans) <= MAX_LISTED_SCANS:
        client.set_model_version_tag(name, version, f"{SCANS_TAG}.{identity(test)}", " ".join(map(_mark, scans)))
    client.set_registered_model_tag(name, TEST_SET_TAG, identity(test))


def _mark(voxels_hash: str) -> str:
    return hash_values(voxels_hash)[:10]
