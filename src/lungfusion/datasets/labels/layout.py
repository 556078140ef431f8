"""Tell a labelled folder's label files from its scans, and give each to its scan."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lungfusion.datasets.case import Unused
from lungfusion.datasets.inventory import Locate, left_out, list_entries, unread
from lungfusion.datasets.labels.formats import SLICER_SUFFIXES, Format, LabelFile, summarise
from lungfusion.datasets.labels.names import NAMING, Names, only
from lungfusion.errors import InputError
from lungfusion.files import as_text
from lungfusion.scans.archives import archive_name
from lungfusion.scans.contents import read_headers
from lungfusion.scans.entry import Entry
from lungfusion.scans.image import Image
from lungfusion.scans.naming import is_scan
from lungfusion.scans.volume_files import volume_name

CORRECTIONS = "corrections"
LABEL_FOLDERS = ("masks", "labels", "labelstr", "labelsts", CORRECTIONS)
LABEL_WORD = re.compile(r"(^|[-_. ])(masks?|seg|segmentation|labels?|outlines)$", re.IGNORECASE)
REPORTS = ("outlines.nii.gz", "outlines.dcm", "findings.dcm")
HARMLESS = re.compile(r"(findings|scores|scans)\.csv|[^.]*|.*\.(z?raw|txt|md|html|pdf|dcm|mrml|ctbl|db|ini|\d+)")
UNKNOWN_FORMAT = "is in no format that labels are read from; save its labels as NIfTI, NRRD or DICOM, or move it away"
DICOM_FORMATS: dict[Format, str] = {
    "SEG": "SEG|.*Segmentation Storage",
    "RTSTRUCT": "RTSTRUCT|RT Structure Set Storage",
}


@dataclass
class Layout:
    folder: Path
    scans: list[Entry] = field(default_factory=list)
    """Also those that cannot be read."""
    files: list[LabelFile] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    damaged: dict[Path, str] = field(default_factory=dict)
    """Label files that cannot be read, and why."""

    def is_correction(self, path: Path) -> bool:
        return self._parts(path)[:1] == [CORRECTIONS]

    def is_among_labels(self, path: Path) -> bool:
        return not set(self._parts(path)).isdisjoint(LABEL_FOLDERS)

    def by_scan(self, names: Names) -> tuple[dict[str, list[LabelFile]], list[Unused]]:
        """Each scan's label files, and an error for each file whose scan is not here."""
        owned, strays = defaultdict(list), []
        for file in self.files:
            if scan := names.referred_to(file.summary) or self.owner(file.path, names):
                owned[scan].append(file)
            else:
                remedy = "add the series that it was drawn on, or " if file.format in DICOM_FORMATS else ""
                reason = f"{file.path}: names no scan in {self.folder}; {remedy}name it after its scan: {NAMING}"
                strays.append(Unused(as_text(reason), failed=True))
        return owned, strays

    def owner(self, path: Path, names: Names) -> str | None:
        """The only scan beside it; or else by its folder among the labels, or by its own name."""
        parts = path.relative_to(self.folder).parent.parts
        depth = next((depth for depth, part in enumerate(parts) if part.lower() in LABEL_FOLDERS), len(parts))
        beside, where = names.inside(self.folder.joinpath(*parts[:depth])), f"{path}:"
        is_among_all = bool(parts) and not depth  # the top folders hold every scan's labels
        if len(beside) == 1 and not is_among_all:
            return min(beside)
        for name in map(as_text, [*parts[:depth:-1], _stem(path), LABEL_WORD.sub("", _stem(path))]):
            if scan := names.named(name, where, beside):
                return scan
        return None if is_among_all else only(beside, where)

    def may_hold_labels(self, path: Path, location: Path) -> bool:
        """Of a file that is in no label format. To pass over it might turn its lesions into negatives."""
        is_screenshot = location.suffix == ".png" and location.with_suffix(".mrml").is_file()
        is_harmless = is_screenshot or archive_name(path) or HARMLESS.fullmatch(path.name.lower())
        return path.suffix.lower() == ".mrb" or (self.is_among_labels(path) and not is_harmless)

    def _parts(self, path: Path) -> list[str]:
        return [part.lower() for part in path.relative_to(self.folder).parts]

    def format_of(self, path: Path) -> Format | None:
        """As far as its name and place tell."""
        if suffix := next((each for each in SLICER_SUFFIXES if path.name.lower().endswith(each)), None):
            return SLICER_SUFFIXES[suffix]
        name = volume_name(path)
        return "image" if name is not None and (self.is_among_labels(path) or LABEL_WORD.search(name)) else None


def read_layout(folder: Path) -> Layout:
    layout = Layout(folder)
    results: set[Path] = set()
    drawn: dict[Path, Format] = {}

    def is_result(path: Path) -> bool:
        """Of a run of `predict`, which nobody is known to have checked."""
        found = (
            path.name in REPORTS and (path.parent.parent / "scores.csv").is_file() and not layout.is_correction(path)
        )
        results.update([path.parent.parent] if found else [])
        return found

    def without_drawn(images: Sequence[Image]) -> list[Image]:
        formats = [_dicom_format(image) for image in images]
        drawn.update(
            {Path(each.folder, each.name): format for each, format in zip(images, formats, strict=True) if format}
        )
        return [image for image, format in zip(images, formats, strict=True) if not format]

    def take_labels(entries: list[Entry], files: list[Path], locate: Locate) -> list[Entry]:
        entries = [entry for entry in entries if not entry.images or without_drawn(entry.images)]
        formats = {path: drawn.get(path) or layout.format_of(path) for path in files if not is_result(path)}
        labels = {path: format for path, format in formats.items() if format}
        for path, format in labels.items():
            try:
                layout.files.append(LabelFile(path, format, summarise(locate(path), format)))
            except InputError as error:
                layout.damaged[path] = str(error).replace(str(locate(path)), str(path))
        for path in formats:
            if path not in labels and layout.may_hold_labels(path, locate(path)):
                layout.damaged[path] = f"{path}: {UNKNOWN_FORMAT}"
        return [entry for entry in entries if entry.source not in labels]

    entries = list_entries(
        folder,
        ignore=lambda path: is_result(path) or bool(layout.format_of(path)),
        headers=lambda parent, names: without_drawn(read_headers(parent, names)),
        look_inside=take_labels,
    )
    layout.scans = sorted(filter(_is_scan, entries), key=lambda entry: entry.seriesuid)
    patients = {image.traits.patient for scan in layout.scans for image in scan.images[:1]} - {""}
    holders = {place for file in layout.files for place in file.path.parents}
    holders |= {place for result in results for place in (result, *result.parents)}
    for entry in entries:
        if _is_scan(entry) or (layout.is_among_labels(entry.source) and _is_paperwork(entry)):
            continue
        if entry.cause == "no_scan" and entry.source in holders:
            continue
        if _is_paperwork(entry) and entry.images and entry.images[0].traits.patient in patients:
            entry = entry.skipped(entry.cause, entry.reason)  # the patient's CT is in an archive
        layout.unused.append(unread(entry, folder))
    for result in sorted(results):
        reason = f"holds predict's outputs, which are labels only in {CORRECTIONS}/"
        layout.unused.append(left_out(result, folder, reason))
    return layout


def _is_scan(entry: Entry) -> bool:
    return is_scan(entry) and entry.cause != "not_a_scan"


def _is_paperwork(entry: Entry) -> bool:
    return entry.cause in ("no_scan", "not_a_scan") and not any(image.traits.is_ct for image in entry.images)


def _dicom_format(image: Image) -> Format | None:
    """By its modality, or by its class if it is cut off before that."""
    return next(
        (each for each, kind in DICOM_FORMATS.items() if re.match(f"holds ({kind}),", image.traits.problem)), None
    )


def _stem(path: Path) -> str:
    """Slicer adds its own extensions to those of the file that it opened."""
    return re.sub(r"(\.(seg|nrrd|nii|gz|mha|mhd|mrk|json|fcsv|dcm))+$", "", path.name, flags=re.IGNORECASE)
