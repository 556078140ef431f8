"""Move the `champion` alias, and keep a record of who moved it, when and why."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mlflow import MlflowClient

from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.registry.frozen import freeze, frozen_part, identity
from lungfusion.registry.gate import Contender, Policy, Verdict, judge
from lungfusion.registry.history import record
from lungfusion.registry.tags import FindCommit, settle_commit
from lungfusion.tracking.connection import project_lock
from lungfusion.tracking.registry import registry, versions_of

CHAMPION = "champion"
REPLACED_TAG = "replaced_champion"


@dataclass(frozen=True)
class Decision:
    challenger: str
    champion: str | None
    verdict: Verdict
    newer_scans: int = 0
    """Left out, since they joined the test set after it was frozen."""


def promote(
    name: str,
    version: str | None,
    test: Callable[[], Store],
    policy: Policy,
    *,
    find_commit: FindCommit,
    reason: str = "",
    new_test_set: bool = False,
) -> Decision:
    """Judge `version`, or the latest, against the champion. The first promotion freezes the test set.

    `test` is called only once there is something to judge, since reading a labelled folder is slow.
    """
    with registry(name) as client, project_lock("registry"):
        versions = {str(each.version): each for each in versions_of(client, name)}
        if not versions or (version and version not in versions):
            raise InputError(f"{name}: has no such version; see `lungfusion models`, or run `lungfusion register`")
        version, champion = version or list(versions)[-1], _champion(client, name)
        if version == champion:
            return Decision(version, champion, Verdict([]))
        given = _whole_scans(test())
        if (tested := given if new_test_set else frozen_part(client, name, given)) is None:
            tested, verdict = given, Verdict(["the test set is not the frozen one; restore it, or give --new-test-set"])
        else:
            challenger = Contender.load(f"models:/{name}/{version}")
            rival = Contender.load(f"models:/{name}/{champion}") if champion else None
            committed = settle_commit(client, versions[version], challenger.detector.manifest, find_commit)
            verdict = judge(challenger, rival, tested, policy, committed=committed)
        if _champion(client, name) != champion:
            verdict = replace(verdict, refusals=["the champion changed while the models were scored; promote again"])
        details: dict[str, object] = {"champion": champion, "test_set": identity(tested), "policy": policy.model_dump()}
        details |= {"refusals": verdict.refusals, "figures": verdict.figures}
        record(client, name, version, "refused" if verdict.refusals else "approved", reason, details)
        if not verdict.refusals:
            # The alias moves last, so whatever interrupts this leaves a champion that can be rolled back.
            client.set_model_version_tag(name, version, REPLACED_TAG, champion or "none")
            freeze(client, name, version, tested)
            client.set_registered_model_alias(name, CHAMPION, version)
        return Decision(version, champion, verdict, len(given.volumes) - len(tested.volumes))


def _whole_scans(store: Store) -> Store:
    return replace(store, volumes=store.volumes[store.volumes.kind == "scan"])


def rollback(name: str, *, reason: str = "") -> tuple[str, str]:
    """Restore the version that the champion replaced. Returns the versions before and after."""
    with registry(name) as client, project_lock("registry"):
        champion = _champion(client, name)
        previous = client.get_model_version(name, champion).tags.get(REPLACED_TAG, "none") if champion else "none"
        if champion is None or previous == "none":
            raise InputError(f"{name}: has no earlier champion to restore; promote another version instead")
        client.get_model_version(name, previous)  # refuses one that has been deleted
        record(client, name, champion, "rolled_back", reason, {"restored": previous})
        client.set_registered_model_alias(name, CHAMPION, previous)
        return champion, previous


def _champion(client: MlflowClient, name: str) -> str | None:
    version = client.get_registered_model(name).aliases.get(CHAMPION)
    return None if version is None else str(version)
