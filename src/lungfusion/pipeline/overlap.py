"""Refuse test patients whom a model has been trained on."""

from collections.abc import Mapping
from typing import Any

from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.tracking.patients import name_some, seen_patients


def require_unseen(model: str, test: Store, lineage: Mapping[str, Any]) -> None:
    if seen := seen_patients(test, lineage, ["training"]):
        raise InputError(
            f"{model}: saw test patients in training, through initial_weights or a repeated scan ({name_some(seen)}); "
            "start from other weights, or leave those patients out"
        )
