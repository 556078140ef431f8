"""A team's own scans beside their labels. docs/labels.md gives the layout."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from lungfusion.datasets.case import Job, Unused, by_series
from lungfusion.datasets.inventory import left_out, scan_jobs, stop_at_failures
from lungfusion.datasets.labels.correction_folders import find_corrections
from lungfusion.datasets.labels.corrections import Correction
from lungfusion.datasets.labels.formats import LabelFile
from lungfusion.datasets.labels.layout import Layout, read_layout
from lungfusion.datasets.labels.names import NAMING, Names, listed
from lungfusion.datasets.labels.points import read_excluded, read_marks, read_scan_list
from lungfusion.datasets.labels.roles import Roles, read_roles
from lungfusion.datasets.labels.scan_labels import ScanLabels
from lungfusion.datasets.settings import Source
from lungfusion.datasets.supplied import of_known_scans, read_candidates, with_candidates
from lungfusion.errors import InputError
from lungfusion.files import as_text


def points_jobs(folder: Path, source: Source) -> list[Job]:
    """All that can be checked without the voxels is checked here, before any scan is read."""
    roles, labels_file = read_roles(folder), folder / "labels.csv"
    labels, layout = read_marks(labels_file), read_layout(folder)
    names = Names(layout.scans, folder)

    def named(table: pd.DataFrame, path: Path) -> pd.DataFrame:
        return of_known_scans(table, path, lambda name: names.named(name, f"{path}: {name}"))

    unwanted = set(named(read_scan_list(folder / "unused.csv"), folder / "unused.csv").seriesuid)
    if source.skip_unreadable:  # without one of its label files, a scan would have fewer lesions than it has
        unwanted |= {_require_owner(layout, path, names) for path in layout.damaged}
    unused = layout.unused + [Unused(as_text(reason), failed=True) for reason in layout.damaged.values()]
    for scan in layout.scans:
        if scan.seriesuid in unwanted:
            unused.append(left_out(scan.source, folder, f"{scan.seriesuid} is not to be used"))
        elif scan.status == "failed":
            unused.append(Unused(as_text(scan.message), failed=True))
    stop_at_failures(unused, source)

    files, strays = layout.by_scan(names)
    unknown = {name for name in set(labels.seriesuid) if not names.named(name, f"{labels_file}: {name}")}
    if unknown:
        row = labels.seriesuid.isin(unknown).idxmax()
        strays.append(Unused(as_text(f"{labels_file}: row {row} names no scan in {folder}; {NAMING}"), failed=True))
    if strays and not any(each.failed for each in layout.unused):  # an archive that is damaged hides its scans' names
        raise InputError(strays[0].reason)
    labels = named(labels, labels_file)
    excluded = named(read_excluded(folder / "excluded.csv"), folder / "excluded.csv")
    listed_scans = named(read_scan_list(folder / "patients.csv"), folder / "patients.csv")
    patients = _patient_ids({labels_file: labels, folder / "patients.csv": listed_scans})
    supplied = read_candidates(folder / source.candidates, source, lambda name: names.named(name, source.candidates))

    scans = [scan for scan in layout.scans if scan.status == "read" and scan.seriesuid not in unwanted]
    corrections = find_corrections(layout, names, files)
    rows_of, excluded_of, is_listed = by_series(labels), by_series(excluded), set(listed_scans.seriesuid)
    cases, unlabelled = [], []
    for scan in scans:
        uid = scan.seriesuid
        own = [file for file in files.get(uid, []) if not layout.is_correction(file.path)]
        rows, correction = rows_of(uid), corrections.get(uid)
        own = _without_others(own, layout, roles, unused, has_labels=bool(len(rows) or correction))
        if "finding" in rows and not correction and (written := [file for file in own if file.summary.by_model]):
            correction, rows = Correction(written, labels_file, rows), rows[:0]  # labels.csv was a findings.csv
            own = [file for file in own if file not in written]
        if not (own or correction or len(rows) or len(excluded_of(uid)) or uid in is_listed):
            if scan.source.parent.name == "imagesTs":
                unused.append(
                    left_out(scan.source, folder, "is a test image of the Decathlon's layout, without labels")
                )
            else:
                unlabelled.append(uid)
            continue
        said = ScanLabels(labels_file, rows, excluded_of(uid), own, correction, roles, patients.get(uid))
        cases.append((scan, with_candidates(said.case, supplied, scan)))
    if unlabelled:
        raise InputError(
            f"{folder}: no label names {listed(unlabelled)}; label each of these scans, list it in patients.csv if it "
            "has no nodules, or list it in unused.csv"
        )
    if not layout.scans and not any(each.failed for each in unused):
        raise InputError(f"{folder}: holds no CT scans; check the path")
    return scan_jobs(cases, unused + strays)


def _require_owner(layout: Layout, path: Path, names: Names) -> str:
    if scan := layout.owner(path, names):
        return scan
    raise InputError(layout.damaged[path])


def _without_others(
    files: Sequence[LabelFile], layout: Layout, roles: Roles, unused: list[Unused], *, has_labels: bool
) -> list[LabelFile]:
    """Outlines of organs do not say that anyone looked for nodules, nor does what a server of ours sent to a PACS."""
    kept, unchecked = [], []
    for file in files:
        if file.summary.by_model and not layout.is_among_labels(file.path):
            unchecked.append(file)
        elif {roles.of(title, file.path).use for title in file.summary.titles} == {"ignore"}:
            unused.append(left_out(file.path, layout.folder, "outlines no lesion"))
        else:
            kept.append(file)
    reason = "is as lungfusion wrote it"
    if unchecked and not kept and not has_labels:
        raise InputError(f"{unchecked[0].path}: {reason}; move it to masks/ if a reader has checked it, or delete it")
    unused += [left_out(file.path, layout.folder, reason) for file in unchecked]
    return kept


def _patient_ids(tables: Mapping[Path, pd.DataFrame]) -> dict[str, str]:
    patients: dict[str, str] = {}
    for path, table in tables.items():
        for row, uid, patient in table[["seriesuid", "patient_id"]].itertuples() if "patient_id" in table else ():
            if patients.setdefault(uid, patient) != patient:
                raise InputError(f"{path}: row {row} gives a scan a second patient_id; correct one of them")
    return patients
