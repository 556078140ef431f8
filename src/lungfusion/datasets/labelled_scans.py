"""A team's own scans beside their labels. docs/labels.md gives the layout."""

from collections.abc import Sequence
from pathlib import Path

from lungfusion.datasets.case import Job, Unused
from lungfusion.datasets.inventory import left_out, scan_jobs, stop_at_failures
from lungfusion.datasets.labels.correction_folders import find_corrections
from lungfusion.datasets.labels.corrections import Correction
from lungfusion.datasets.labels.folder_tables import read_tables, read_unused
from lungfusion.datasets.labels.formats import LabelFile
from lungfusion.datasets.labels.layout import Layout, read_layout
from lungfusion.datasets.labels.names import Names, listed
from lungfusion.datasets.labels.roles import Roles, read_roles
from lungfusion.datasets.labels.scan_labels import ScanLabels
from lungfusion.datasets.settings import Source
from lungfusion.datasets.supplied import read_candidates, with_candidates
from lungfusion.errors import InputError
from lungfusion.files import as_text
from lungfusion.scans.entry import Entry


def points_jobs(folder: Path, source: Source) -> list[Job]:
    """All that can be checked without the voxels is checked here, before any scan is read."""
    roles, layout = read_roles(folder), read_layout(folder)
    names = Names(layout.scans, folder)
    scans, unused = _usable_scans(layout, names, source)
    files, strays = layout.by_scan(names)
    tables = read_tables(folder, names)
    strays += tables.strays
    if strays and not any(each.failed for each in layout.unused):  # an archive that is damaged hides its scans' names
        raise InputError(strays[0].reason)
    corrections = find_corrections(layout, names, files)
    supplied = read_candidates(folder / source.candidates, source, lambda name: names.named(name, source.candidates))

    cases, unlabelled = [], []
    for scan in scans:
        uid = scan.seriesuid
        rows, excluded, correction = tables.labels(uid), tables.excluded(uid), corrections.get(uid)
        own, others = _sorted_out(files.get(uid, []), layout, roles, has_labels=bool(len(rows) or correction))
        unused += others
        if "finding" in rows and not correction and (written := [file for file in own if file.summary.by_model]):
            correction, rows = Correction(written, tables.labels_file, rows), rows[:0]  # it was a findings.csv
            own = [file for file in own if file not in written]
        if own or correction or len(rows) or len(excluded) or uid in tables.listed:
            said = ScanLabels(tables.labels_file, rows, excluded, own, correction, roles, tables.patient_ids.get(uid))
            cases.append((scan, with_candidates(said.case, supplied, scan)))
        elif scan.source.parent.name == "imagesTs":
            unused.append(left_out(scan.source, folder, "is a test image of the Decathlon's layout, without labels"))
        else:
            unlabelled.append(uid)
    if unlabelled:
        raise InputError(
            f"{folder}: no label names {listed(unlabelled)}; label each of these scans, list it in patients.csv if it "
            "has no nodules, or list it in unused.csv"
        )
    return scan_jobs(cases, unused + strays)


def _usable_scans(layout: Layout, names: Names, source: Source) -> tuple[list[Entry], list[Unused]]:
    """The scans to read, and an account of all else."""
    unwanted = read_unused(layout.folder, names)
    if source.skip_unreadable:  # without one of its label files, a scan would have fewer lesions than it has
        unwanted |= {_require_owner(layout, path, names) for path in layout.damaged}
    scans, unused = [], layout.unused + [Unused(as_text(reason), failed=True) for reason in layout.damaged.values()]
    for scan in layout.scans:
        if scan.seriesuid in unwanted:
            unused.append(left_out(scan.source, layout.folder, f"{scan.seriesuid} is not to be used"))
        elif scan.status == "failed":
            unused.append(Unused(as_text(scan.message), failed=True))
        else:
            scans.append(scan)
    stop_at_failures(unused, source)
    if not scans and not any(each.failed for each in unused):
        raise InputError(f"{layout.folder}: holds no CT scans to use; check the path")
    return scans, unused


def _require_owner(layout: Layout, path: Path, names: Names) -> str:
    if scan := layout.owner(path, names):
        return scan
    raise InputError(layout.damaged[path])


def _sorted_out(
    files: Sequence[LabelFile], layout: Layout, roles: Roles, *, has_labels: bool
) -> tuple[list[LabelFile], list[Unused]]:
    """Outlines of organs do not say that anyone looked for nodules, nor does what a server of ours sent to a PACS."""
    kept, unchecked, organs = [], [], []
    for file in (file for file in files if not layout.is_correction(file.path)):
        if file.summary.by_model and not layout.is_among_labels(file.path):
            unchecked.append(file)
        elif {roles.of(title, file.path).use for title in file.summary.titles} == {"ignore"}:
            organs.append(left_out(file.path, layout.folder, "outlines no lesion"))
        else:
            kept.append(file)
    reason = "is as lungfusion wrote it"
    if unchecked and not kept and not has_labels:
        raise InputError(f"{unchecked[0].path}: {reason}; move it to masks/ if a reader has checked it, or delete it")
    return kept, organs + [left_out(file.path, layout.folder, reason) for file in unchecked]
