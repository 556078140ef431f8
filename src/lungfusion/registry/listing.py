"""What `lungfusion models` shows. Figures stand side by side only if they are from one test set."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from lungfusion.registry.history import read_history
from lungfusion.registry.tags import PACKAGE_TAG, TEST_SET_TAG
from lungfusion.tracking.registry import registry, versions_of

Row = dict[str, Any]


@dataclass(frozen=True)
class Listing:
    versions: list[Row]
    """Their figures are the gate's latest on the `test_set`, and absent for a version that was not scored on it."""
    test_set: str | None
    decisions: list[str]


def list_models() -> list[Listing]:
    with registry("models") as client:
        ours = [each for each in versions_of(client) if PACKAGE_TAG in each.tags]
        return [
            _listing(client.get_registered_model(name), list(versions))
            for name, versions in groupby(ours, lambda each: each.name)
        ]


def _listing(model: RegisteredModel, versions: list[ModelVersion]) -> Listing:
    history, frozen = read_history(versions), model.tags.get(TEST_SET_TAG)
    latest = {entry["version"]: entry["event"].replace("_", " ") for entry in history}
    figures = {
        entry["version" if role == "challenger" else role]: row
        for entry in history
        if frozen and entry.get("test_set") == frozen
        for role, row in entry["figures"].items()
    }
    rows = [
        {
            "name": each.name,
            "version": (number := str(each.version)),
            "aliases": ", ".join(alias for alias, held in model.aliases.items() if str(held) == number),
            "decision": latest.get(number),
            **{key: figures.get(number, {}).get(key) for key in ("cpm", "sensitivity", "fp_per_scan")},
            **{key: each.tags.get(key) for key in (PACKAGE_TAG, "parent")},
            "commit": each.tags.get("commit", "")[:8] + (" (dirty)" if each.tags.get("dirty") == "True" else ""),
        }
        for each in versions
    ]
    return Listing(rows, frozen, [_in_words(entry, frozen) for entry in history])


def _in_words(entry: Row, frozen: str | None) -> str:
    parts = [f"{entry['when']}  version {entry['version']} {entry['event'].replace('_', ' ')} by {entry['who']}"]
    parts[0] += f" ({entry['why']})" if entry["why"] else ""
    if "restored" in entry:
        parts.append(f"version {entry['restored']} restored")
    if figures := entry.get("figures"):
        cpms = f"CPM {figures['challenger']['cpm']:.3f}"
        if "champion" in figures:
            cpms += f" against {figures['champion']['cpm']:.3f} of version {entry['champion']}"
        other = "" if entry["test_set"] == frozen else ", which is not the frozen one"
        parts.append(f"{cpms} on test set {entry['test_set']}{other}")
    return "; ".join([*parts, *entry.get("refusals", ())])
