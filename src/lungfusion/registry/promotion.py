"""Move the `champion` alias, and keep a record of who moved it, when and why."""

import getpass
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from mlflow import MlflowClient

from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.files import hash_values
from lungfusion.registry.gate import Contender, Policy, Verdict, judge
from lungfusion.tables import XYZ
from lungfusion.tracking.connection import project_lock
from lungfusion.tracking.lineage import git
from lungfusion.tracking.registry import registry, versions_of

CHAMPION = "champion"
REPLACED_TAG = "replaced_champion"
TEST_SET_TAG = "frozen_test_set"


@dataclass(frozen=True)
class Decision:
    challenger: str
    champion: str | None
    verdict: Verdict


def promote(
    name: str, version: str | None, test: Store, policy: Policy, *, reason: str = "", new_test_set: bool = False
) -> Decision:
    """Judge `version`, or the latest, against the champion. The first promotion freezes the test set."""
    with registry(name) as client, project_lock("registry"):
        versions = [str(each.version) for each in versions_of(client, name)]
        if not versions or (version and version not in versions):
            raise InputError(f"{name}: has no such version; see `lungfusion models`, or run `lungfusion register`")
        version, champion = version or versions[-1], _champion(client, name)
        if version == champion:
            return Decision(version, champion, Verdict([], {}))
        test_set, frozen = _identity(test), client.get_registered_model(name).tags.get(TEST_SET_TAG)
        if frozen not in (None, test_set) and not new_test_set:
            verdict = Verdict(["the test set is not the frozen one; restore it, or give --new-test-set"], {})
        else:
            rival = Contender.load(f"models:/{name}/{champion}") if champion else None
            verdict = judge(Contender.load(f"models:/{name}/{version}"), rival, test, policy)
        if _champion(client, name) != champion:
            verdict = Verdict(["the champion changed while the models were scored; promote again"], verdict.figures)
        details = {"champion": champion, "test_set": test_set, "policy": policy.model_dump(), **asdict(verdict)}
        _record(client, name, version, "refused" if verdict.refusals else "approved", reason, details)
        if not verdict.refusals:
            # The alias moves last, so whatever interrupts this leaves a champion that can be rolled back.
            client.set_model_version_tag(name, version, REPLACED_TAG, champion or "none")
            client.set_registered_model_tag(name, TEST_SET_TAG, test_set)
            client.set_registered_model_alias(name, CHAMPION, version)
        return Decision(version, champion, verdict)


def rollback(name: str, *, reason: str = "") -> tuple[str, str]:
    """Restore the version that the champion replaced. Returns the versions before and after."""
    with registry(name) as client, project_lock("registry"):
        champion = _champion(client, name)
        previous = client.get_model_version(name, champion).tags.get(REPLACED_TAG, "none") if champion else "none"
        if champion is None or previous == "none":
            raise InputError(f"{name}: has no earlier champion to restore; promote another version instead")
        client.get_model_version(name, previous)  # refuses one that has been deleted
        _record(client, name, champion, "rolled_back", reason, {"restored": previous})
        client.set_registered_model_alias(name, CHAMPION, previous)
        return champion, previous


def _champion(client: MlflowClient, name: str) -> str | None:
    version = client.get_registered_model(name).aliases.get(CHAMPION)
    return None if version is None else str(version)


def _identity(test: Store) -> str:
    """The test scans and their truth, whatever store or order they come in."""
    nodules = test.of_kind(test.nodules, "scan")
    truth = zip(
        test.volumes.hash[nodules.volume], nodules[[*XYZ, "diameter_mm"]].round(2).to_numpy().tolist(), strict=True
    )
    return hash_values(sorted(test.volumes.hash[test.volumes.kind == "scan"]), sorted(truth))[:16]


def _record(client: MlflowClient, name: str, version: str, event: str, reason: str, details: Mapping[str, Any]) -> None:
    now = datetime.now(UTC)
    who = git("config", "user.email") or getpass.getuser()
    entry = {"event": event, "who": who, "when": now.isoformat(timespec="seconds"), "why": reason, **details}
    client.set_model_version_tag(name, version, f"history.{now:%Y%m%dT%H%M%S%f}", json.dumps(entry))
