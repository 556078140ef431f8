"""Split by patient: one held-out test part, k folds, or LUNA16's ten subsets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd
from pydantic import Field, PositiveInt

from lungfusion.datasets.splits import REFIT, SPLIT_FORMAT, Fold
from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.files import hash_values
from lungfusion.settings import Settings

CROP_STRATUM = 2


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


def make_split(store: Store, settings: SplitSettings, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Patients are split in the groups in which they arrived, so nobody in an `earlier` split moves."""
    strata = _strata(store)
    arrivals = _arrivals(strata, earlier)
    subsets = _official_subsets(store) if settings.folds == "subsets" else None
    folds: dict[str, Fold] = {}
    for arrival in arrivals:
        for name, fold in _split_arrival(arrival["strata"], arrival["after"], settings, subsets).items():
            for part, patients in fold.items():
                joined = folds.setdefault(name, {}).get(part, []) + [each for each in patients if each in strata]
                folds[name][part] = sorted(joined)
    _check(store, folds)
    return {"format_version": SPLIT_FORMAT, "store": store.digest, "folds": folds, "arrivals": arrivals}


def _strata(store: Store) -> dict[str, int]:
    """Each patient's best volume: a scan, a crop or a donor, with or without a nodule."""
    volumes = store.volumes.assign(positive=store.volumes.index.isin(store.nodules.volume))
    rank = volumes.kind.map({"scan": 0, "crop": CROP_STRATUM, "donor": 4}) + ~volumes.positive
    return rank.groupby(volumes.patient_id).min().to_dict()


def _arrivals(strata: dict[str, int], earlier: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """Each group of new patients, with the strata that they had then, and how many they came `after`."""
    arrivals = list(earlier.get("arrivals", ())) if earlier else []
    if earlier and not arrivals:  # release 0.1.0 split everyone at once
        first = {patient for part in next(iter(earlier["folds"].values())).values() for patient in part}
        arrivals = [{"after": 0, "strata": {patient: strata.get(patient, 0) for patient in sorted(first)}}]
    known = {patient for arrival in arrivals for patient in arrival["strata"]}
    new = {patient: stratum for patient, stratum in strata.items() if patient not in known}
    return [*arrivals, {"after": len(strata) - len(new), "strata": new}] if new else arrivals


def _split_arrival(
    strata: dict[str, int], after: int, settings: SplitSettings, subsets: list[list[str]] | None
) -> dict[str, Fold]:
    # Shuffled within strata, so that any regular selection gets its share of scans, nodules and crops.
    patients = sorted(strata, key=lambda patient: (strata[patient], hash_values(settings.seed, patient)))
    group = _Group(patients, after, {patient for patient in patients if strata[patient] < CROP_STRATUM})
    if settings.folds == "subsets":
        assert subsets
        tests = [[patient for patient in subset if patient in strata] for subset in subsets]
    elif settings.folds == 1:
        tests = [group.share(settings.test)]
    else:
        tests = [patients[(fold - after) % settings.folds :: settings.folds] for fold in range(settings.folds)]
    tested = settings.test if len(tests) == 1 else 1 / len(tests)
    folds = {str(number): _fold(group.without(test, tested), test, settings) for number, test in enumerate(tests)}
    return folds | ({REFIT: _fold(group, [], settings)} if len(folds) > 1 and settings.refit else {})


@dataclass(frozen=True)
class _Group:
    patients: list[str]
    after: int
    """How many came before. Shares are rounded over all, so they hold even if patients come one at a time."""
    with_scans: set[str]

    def share(self, share: float) -> list[str]:
        """An evenly spread selection. That of a first group has a patient with a whole scan, for negatives."""
        patients = self.patients
        count = round((self.after + len(patients)) * share) - round(self.after * share)
        count = min(max(count, share > 0 and not self.after), len(patients))
        chosen = [patients[int((place + 0.5) * len(patients) / count)] for place in range(count)]
        lacks_scan = chosen and not self.after and self.with_scans.isdisjoint(chosen)
        return [patients[0], *chosen[1:]] if lacks_scan else chosen

    def without(self, removed: list[str], share: float) -> _Group:
        """`share` is how much of the earlier groups went the same way."""
        gone = set(removed)
        rest = [patient for patient in self.patients if patient not in gone]
        return _Group(rest, self.after - round(self.after * share), self.with_scans)


def _fold(rest: _Group, test: list[str], settings: SplitSettings) -> Fold:
    validation = rest.share(settings.validation)
    train = rest.without(validation, settings.validation)
    return {"train": train.patients, "fusion": train.share(settings.fusion), "validation": validation, "test": test}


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
