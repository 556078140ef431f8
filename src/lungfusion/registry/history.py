"""Each approval, refusal and rollback: who, when, why and on which figures. They are tags on the version."""

import getpass
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from lungfusion.tracking.lineage import git

PREFIX = "history."


def record(client: MlflowClient, name: str, version: str, event: str, reason: str, details: Mapping[str, Any]) -> None:
    now = datetime.now(UTC)
    who = git("config", "user.email") or getpass.getuser()
    entry = {"event": event, "who": who, "when": now.isoformat(timespec="seconds"), "why": reason, **details}
    client.set_model_version_tag(name, version, f"{PREFIX}{now:%Y%m%dT%H%M%S%f}", json.dumps(entry))


def read_history(versions: list[ModelVersion]) -> list[dict[str, Any]]:
    """Oldest first, each with its `version`. Another team's tags may have the same prefix, and are passed over."""
    entries = {}
    for version in versions:
        for key, value in version.tags.items():
            try:
                entry = json.loads(value) if key.startswith(PREFIX) else None
            except ValueError:
                continue
            if isinstance(entry, dict) and entry.keys() >= {"event", "who", "when", "why"}:
                entries[key, version.version] = entry | {"version": str(version.version)}
    return [entries[key] for key in sorted(entries)]
