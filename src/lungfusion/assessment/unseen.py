"""Choose the scans on which models can be measured without flattering them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.tracking.lineage import UNKNOWN_PATIENTS
from lungfusion.tracking.patients import ROLES, name_some, seen_patients

Lineages = Mapping[str, Mapping[str, object]]


def unseen_scans(
    store: Store,
    data: Path,
    models: Mapping[str, Lineages],
    *,
    roles: Sequence[str] = ROLES,
    skip_seen: bool,
    allow_unknown_patients: bool,
) -> tuple[Store, list[str]]:
    """The store's whole scans, and notes on them that name nobody. `models` are by the names that the user gave."""
    scans, notes, seen = store.volumes[store.volumes.kind == "scan"], [], set()
    for name, lineages in models.items():
        if any(lineage.get(UNKNOWN_PATIENTS) for lineage in lineages.values()):
            if not allow_unknown_patients:
                raise InputError(
                    f"{name}: does not say which patients it has seen, as an export of a private model does not; use "
                    "its package, or give --allow-unknown-patients if you know that none of these is among them"
                )
            notes = ["A model does not list all the patients that it has seen, so these could not all be checked."]
        for part, lineage in lineages.items():
            seen |= (known := seen_patients(store, lineage, roles) & set(scans.patient_id))
            if known and not skip_seen:
                raise InputError(
                    f"{data}: the {part} of {name} has seen {len(known)} of these {scans.patient_id.nunique()} "
                    f"patients ({name_some(known)}), which would flatter it; remove them, or give --skip-seen"
                )
    if seen:
        notes.append(f"Patients left out because a model has seen them: {len(seen)}.")
    if store.skipped:
        notes.append(f"Inputs that the store left out because they could not be read: {len(store.skipped)}.")
    if len(scans) < len(store.volumes):
        notes.append(f"Crops left out because only whole scans are read: {len(store.volumes) - len(scans)}.")
    if (scans.dataset == "phantoms").any():
        notes.append("Phantoms are synthetic. These figures say nothing about real patients.")
    if not (unseen := set(scans.patient_id) - seen):
        raise InputError(f"{data}: holds no whole scan of a patient who is new to the model; label other patients")
    store = store.select(unseen)
    return replace(store, volumes=store.volumes[store.volumes.kind == "scan"]), notes
