"""Scans beside tables of world coordinates: LUNA16, Tianchi and a team's own."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from lungfusion.datasets.case import FINDING, Case, Job, by_series, luna16_series, no_findings
from lungfusion.datasets.mask_files import read_lesions
from lungfusion.datasets.settings import Source
from lungfusion.errors import InputError
from lungfusion.scans.contents import list_contents, unpacked
from lungfusion.scans.folders import visible_files
from lungfusion.scans.reader import read_scan
from lungfusion.scans.scan import require_inside
from lungfusion.scans.volume_files import volume_name
from lungfusion.tables import POINT, XYZ, read_table

MASKS_FOLDER = "masks"
CLASS_SYNONYMS = ("label", "target", "nodule", "is_nodule")
UNSIZED_NODULE_MM = 10.0  # as LUNA16 scores a finding without a diameter


def luna16_jobs(folder: Path, source: Source) -> list[Job]:
    """One job for each `.mhd` scan, in whatever subfolder. The lung masks bear the scans' names, and are skipped."""
    files = [path for path in visible_files(folder) if "seg-lungs" not in str(path.relative_to(folder))]
    scans = [path for path in files if path.suffix == ".mhd"]
    if not scans:
        raise InputError(f"{folder}: holds no .mhd scans; unzip LUNA16's subsets there")

    def table_named(name: str) -> Path:
        return min((path for path in files if path.name == name), key=lambda p: len(p.parts), default=folder / name)

    nodules = by_series(read_table(table_named("annotations.csv"), ["seriesuid", *FINDING]).assign(**{"class": 1}))
    excluded = by_series(_read_excluded(table_named("annotations_excluded.csv")))
    supplied = None
    if source.candidates != "finder":
        supplied = by_series(read_table(table_named(source.candidates), [*POINT, "class"]))
    patients = luna16_series().patient_id
    if scans[0].stem in patients and not table_named("annotations_excluded.csv").is_file():
        print("note: without evaluationScript.zip unpacked, excluded findings count as false", file=sys.stderr)
    jobs: list[Job] = []
    for path in scans:
        uid = path.stem
        tables = (nodules(uid), excluded(uid), supplied(uid) if supplied else None)
        jobs.append(partial(_read, path, uid, patients.get(uid), str(folder), *tables))
    return jobs


def points_jobs(folder: Path, source: Source) -> list[Job]:
    """`labels.csv` beside scans of any format. Its rows are nodules unless their `class` is 0.

    A scan's outlines, if it has any, are the volume in `masks/` that bears its seriesuid.
    """
    labels_file = folder / "labels.csv"
    labels = read_table(labels_file, POINT, optional=["class", "diameter_mm", "patient_id", *CLASS_SYNONYMS])
    if "class" not in labels and ("diameter_mm" not in labels or labels.columns.isin(CLASS_SYNONYMS).any()):
        raise InputError(f"{labels_file}: does not say which rows are nodules; add a column `class` of 1 or 0")
    labels = labels.assign(**{"class": labels.get("class", 1), "diameter_mm": labels.get("diameter_mm", -1.0)})
    labels["sized"] = labels.diameter_mm > 0
    labels["diameter_mm"] = labels.diameter_mm.where(labels.diameter_mm > 0, UNSIZED_NODULE_MM)
    places = _locate_series(folder)
    if (unknown := ~labels.seriesuid.isin(list(places))).any():
        raise InputError(
            f"{labels_file}: row {unknown.idxmax()} names no scan in {folder}; seriesuid is the DICOM "
            "SeriesInstanceUID, or the file's name without its extensions"
        )
    masks = {name: path for path in visible_files(folder / MASKS_FOLDER) if (name := volume_name(path))}
    if strays := sorted(masks.keys() - places.keys()):
        raise InputError(f"{masks[strays[0]]}: names no scan in {folder}; name a mask after its scan's seriesuid")
    rows_of, excluded = by_series(labels), by_series(_read_excluded(folder / "excluded.csv"))
    patients = _read_patients(folder / "patients.csv", labels)
    if unlabelled := sorted(places.keys() - {*labels.seriesuid, *masks, *patients}):
        raise InputError(
            f"{folder}: no label names {unlabelled[0]}; label it, or list it in patients.csv if it has no nodules"
        )
    supplied = None
    if source.candidates != "finder":
        supplied = by_series(read_table(folder / source.candidates, [*POINT, "class"]))
    jobs: list[Job] = []
    for uid, path in places.items():
        tables = (rows_of(uid), excluded(uid), supplied(uid) if supplied else None)
        jobs.append(partial(_read, path, uid, patients.get(uid), str(labels_file), *tables, masks.get(uid)))
    return jobs


def _read_patients(path: Path, labels: pd.DataFrame) -> dict[str, str]:
    """A scan without labelled points can name its patient only in `patients.csv`."""
    tables = [labels] if "patient_id" in labels else []
    tables += [read_table(path, ["seriesuid", "patient_id"])] if path.is_file() else []
    patients: dict[str, str] = {}
    for table in tables:
        for row, uid, patient in table[["seriesuid", "patient_id"]].itertuples():
            if patients.setdefault(uid, patient) != patient:
                raise InputError(f"{path.parent}: row {row} gives a scan a second patient_id; correct one of them")
    return patients


def _locate_series(folder: Path) -> dict[str, Path]:
    found = []
    for outer in list_contents([folder], ignore=lambda path: path.is_relative_to(folder / MASKS_FOLDER)):
        with unpacked(outer) as entries:
            if faults := [each for each in entries if each.status == "failed" and each.kind != "other"]:
                raise InputError(faults[0].message)
            found += [(each.own_name or each.seriesuid, outer.location) for each in entries if each.status == "read"]
    if len(dict(found)) < len(found):
        raise InputError(f"{folder}: two scans have one seriesuid; remove or rename one")
    return dict(sorted(found))


def _read_excluded(path: Path) -> pd.DataFrame:
    if not path.is_file():
        return no_findings().assign(seriesuid="")
    return read_table(path, ["seriesuid", *FINDING], allow_empty=True)


def _read(
    path: Path,
    seriesuid: str,
    patient_id: str | None,
    tables_name: str,
    labels: pd.DataFrame,
    excluded: pd.DataFrame,
    candidates: pd.DataFrame | None,
    mask: Path | None = None,
) -> Iterator[Case]:
    scan = read_scan(path, seriesuid)
    for table in (labels, candidates):
        if table is not None:
            require_inside(scan, table[XYZ].to_numpy(), table.index, tables_name)
    is_nodule = labels["class"] == 1
    patient_id = patient_id or scan.patient_id or seriesuid
    nodules, others, lesions = labels[is_nodule], labels[~is_nodule], read_lesions(mask, scan) if mask else []
    yield Case(scan, patient_id, "scan", nodules, excluded, candidates, non_nodules=others, lesions=lesions)
