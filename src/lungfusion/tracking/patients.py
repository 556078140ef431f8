"""Which patients a model has seen, and in which role."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lungfusion.datasets.store import Store
from lungfusion.tracking import lineage as hashes

ROLE_KEYS = {"training": "seen", "calibration": "calibration"}  # where a lineage lists them
ROLES = tuple(ROLE_KEYS)
MAX_NAMED = 10


def record_patients(store: Store) -> list[str]:
    """What a lineage keeps of these patients."""
    return sorted(hashes.fingerprints(store))


def seen_patients(store: Store, lineage: Mapping[str, Any], roles: Sequence[str] = ROLES) -> set[str]:
    """The store's patients who had one of these roles in the lineage, under any name."""
    return hashes.seen_patients(store, {"seen": [each for role in roles for each in lineage.get(ROLE_KEYS[role], [])]})


def name_some(patients: Collection[str]) -> str:
    """For the console only."""
    rest = len(patients) - MAX_NAMED
    return ", ".join(sorted(patients)[:MAX_NAMED]) + (f" and {rest} more" if rest > 0 else "")
