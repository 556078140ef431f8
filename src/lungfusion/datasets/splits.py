"""Read a split, and select its parts."""

from pathlib import Path

from lungfusion.datasets.store import Store
from lungfusion.errors import InputError, unknown_name
from lungfusion.files import read_versioned

SPLIT_FORMAT = 1
REFIT = "refit"
Fold = dict[str, list[str]]


def read_folds(path: str | Path, store: Store) -> dict[str, Fold]:
    split = read_versioned(Path(path), SPLIT_FORMAT, "run `dvc repro split` or `dvc pull` first")
    if split["store"] != store.digest:
        raise InputError(f"{path}: was made for another store; run `dvc repro split`")
    return dict(split["folds"])


def packaged_fold(folds: dict[str, Fold]) -> str:
    """The model to package: the one refitted on all patients, or else the first."""
    return REFIT if REFIT in folds else next(iter(folds))


def select_part(store: Store, split_file: str | Path, fold: str | int, part: str) -> Store:
    """The patients of one part of one fold: train, validation or test; or slices and fusion, which make up train."""
    folds = read_folds(split_file, store)
    if str(fold) not in folds:
        raise unknown_name("fold", str(fold), folds)
    parts = folds[str(fold)]
    parts["slices"] = sorted(set(parts["train"]) - set(parts["fusion"]))
    if part not in parts:
        raise unknown_name("part", part, parts)
    return store.select(parts[part])
