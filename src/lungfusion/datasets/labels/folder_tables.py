"""The tables at the top of a labelled folder, by scan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lungfusion.datasets.case import Unused, by_series
from lungfusion.datasets.labels.names import NAMING, Names
from lungfusion.datasets.labels.points import read_excluded, read_marks, read_with_patients
from lungfusion.datasets.supplied import of_known_scans
from lungfusion.errors import InputError
from lungfusion.files import as_text


@dataclass(frozen=True)
class FolderTables:
    labels_file: Path
    labels: Callable[[str], pd.DataFrame]
    excluded: Callable[[str], pd.DataFrame]
    listed: set[str]
    """The scans in `patients.csv`."""
    patient_ids: dict[str, str]
    strays: list[Unused]
    """An error, if labels name a scan that is not there."""


def read_tables(folder: Path, names: Names) -> FolderTables:
    labels_file, excluded_file, patients_file = (folder / f"{name}.csv" for name in ("labels", "excluded", "patients"))
    labels, strays = read_marks(labels_file), []
    owners = labels.seriesuid.map({name: names.named(name, f"{labels_file}: {name}") for name in set(labels.seriesuid)})
    if owners.isna().any():
        reason = f"{labels_file}: row {owners.isna().idxmax()} names no scan in {folder}; {NAMING}"
        strays.append(Unused(as_text(reason), failed=True))
    labels = labels.assign(seriesuid=owners)[owners.notna()]
    excluded = _by_own_names(read_excluded(excluded_file), excluded_file, names)
    patients = _by_own_names(given := _read_list(patients_file), patients_file, names)
    if len(given) and patients.empty:
        raise InputError(f"{patients_file}: names none of the scans; its column seriesuid must, and {NAMING}")
    ids = _patient_ids({labels_file: labels, patients_file: patients})
    return FolderTables(labels_file, by_series(labels), by_series(excluded), set(patients.seriesuid), ids, strays)


def read_unused(folder: Path, names: Names) -> set[str]:
    return set(_by_own_names(_read_list(path := folder / "unused.csv"), path, names).seriesuid)


def _read_list(path: Path) -> pd.DataFrame:
    if not path.is_file():
        return pd.DataFrame(columns=["seriesuid"])
    return read_with_patients(path, ["seriesuid"])


def _by_own_names(table: pd.DataFrame, path: Path, names: Names) -> pd.DataFrame:
    return of_known_scans(table, path, lambda name: names.named(name, f"{path}: {name}"))


def _patient_ids(tables: Mapping[Path, pd.DataFrame]) -> dict[str, str]:
    patients: dict[str, str] = {}
    for path, table in tables.items():
        for row, uid, patient in table[["seriesuid", "patient_id"]].itertuples() if "patient_id" in table else ():
            if patients.setdefault(uid, patient) != patient:
                raise InputError(f"{path}: row {row} gives a scan a second patient_id; correct one of them")
    return patients
