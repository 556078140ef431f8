"""Split by patient: one held-out test part, k folds, or LUNA16's ten subsets."""

from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd
from pydantic import Field, PositiveInt

from lungfusion.datasets.splits import REFIT, SPLIT_FORMAT, Fold
from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.files import hash_values
from lungfusion.settings import Settings


class SplitSettings(Settings):
    folds: PositiveInt | Literal["subsets"] = 1
    """1 holds out `test`; more is cross-validation; "subsets" follows LUNA16's ten."""
    test: float = Field(0.2, gt=0, lt=1)
    validation: float = Field(0.15, ge=0, lt=1)
    """Of the patients outside the test part. They choose the checkpoint, the calibration and the threshold."""
    fusion: float = Field(0.2, gt=0, lt=1)
    """Of the training patients. MFMPF fits its fusion levels on them, and its slice networks on the rest."""
    refit: bool = True
    """After cross-validation, train the model that gets packaged on all patients."""
    seed: int = 0


def make_split(store: Store, settings: SplitSettings) -> dict[str, Any]:
    patients = _ordered_patients(store, settings.seed)
    with_scans = set(store.volumes.patient_id[store.volumes.kind == "scan"])
    if settings.folds == "subsets":
        tests = _official_subsets(store)
    elif settings.folds == 1:
        tests = [_share(patients, settings.test, with_scans)]
    else:
        tests = [patients[fold :: settings.folds] for fold in range(settings.folds)]
    folds = {str(number): _fold(patients, test, settings, with_scans) for number, test in enumerate(tests)}
    if len(folds) > 1 and settings.refit:
        folds[REFIT] = _fold(patients, [], settings, with_scans)
    _check(store, folds)
    return {"format_version": SPLIT_FORMAT, "store": store.digest, "folds": folds}


def _ordered_patients(store: Store, seed: int) -> list[str]:
    """Shuffled within strata, so that any regular selection gets its share of scans, nodules and crops."""
    volumes = store.volumes.assign(positive=store.volumes.index.isin(store.nodules.volume))
    rank = volumes.kind.map({"scan": 0, "crop": 2, "donor": 4}) + ~volumes.positive
    strata = rank.groupby(volumes.patient_id).min()
    return sorted(strata.index, key=lambda patient: (strata[patient], hash_values(seed, patient)))


def _share(patients: Sequence[str], share: float, with_scans: set[str]) -> list[str]:
    """An evenly spread selection. Unless the share is zero it has a patient with a whole scan, for negatives."""
    count = max(round(len(patients) * share), share > 0 and len(patients) > 0)
    chosen = [patients[int((place + 0.5) * len(patients) / count)] for place in range(count)]
    return [patients[0], *chosen[1:]] if chosen and with_scans.isdisjoint(chosen) else chosen


def _fold(patients: list[str], test: list[str], settings: SplitSettings, with_scans: set[str]) -> Fold:
    rest = _without(patients, test)
    validation = _share(rest, settings.validation, with_scans)
    train = _without(rest, validation)
    parts = {
        "train": train,
        "fusion": _share(train, settings.fusion, with_scans),
        "validation": validation,
        "test": test,
    }
    return {name: sorted(part) for name, part in parts.items()}


def _without(patients: list[str], removed: list[str]) -> list[str]:
    gone = set(removed)
    return [patient for patient in patients if patient not in gone]


def _official_subsets(store: Store) -> list[list[str]]:
    """A patient with scans in two subsets goes whole to the first. Patients outside LUNA16 are only trained on."""
    known = store.volumes[store.volumes.subset >= 0]
    subsets: pd.Series = known.groupby("patient_id").subset.min()
    if subsets.nunique() < 2:
        raise InputError(
            "split.folds is 'subsets', but the scans are not from two or more LUNA16 subsets; give a number"
        )
    return [list(patients.index) for _, patients in subsets.groupby(subsets)]


def _check(store: Store, folds: dict[str, Fold]) -> None:
    for name, fold in folds.items():
        if len(fold["train"]) < 2 or (name != REFIT and not fold["test"]):
            raise InputError(
                f"{store.volumes.patient_id.nunique()} patients are too few for this split; use fewer folds"
            )
