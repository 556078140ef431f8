"""What the inference configs point at: whole scans in, the detector, and tables out."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from monai.engines import PrepareBatch
from monai.inferers import Inferer
from monai.transforms import Transform

from lungfusion.candidates.files import no_match, read_candidates
from lungfusion.candidates.lungs import find_lungs
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import read_manifest
from lungfusion.detection.saved_outliner import load_outliner
from lungfusion.errors import InputError
from lungfusion.files import atomic
from lungfusion.findings.reading import SCORE_COLUMNS, Reading, describe_findings
from lungfusion.networks.classifier import Classifier
from lungfusion.reports.labels import without_overlap
from lungfusion.reports.nifti import render_nifti
from lungfusion.reports.tables import folder_name, joined, write_tables
from lungfusion.scans.reader import open_scans, read_scan
from lungfusion.scans.scan import Scan

Item = dict[str, Any]


def list_scans(path: str, candidates_file: str | None = None) -> list[Item]:
    """One item for each series at `path`; with a candidates file, for each that it names."""
    with open_scans(Path(path)) as readers:
        names = list(readers)
    if candidates_file:
        listed = set(read_candidates(Path(candidates_file)).seriesuid)
        if not (names := [name for name in names if name in listed]):
            raise InputError(no_match(candidates_file))
    return [{"path": path, "seriesuid": name} for name in names]


class LoadScand(Transform):
    def __call__(self, data: Item) -> Item:
        return data | {"scan": read_scan(data["path"], data["seriesuid"])}


class ScanAndPath(PrepareBatch):
    """Hand the inferer a whole scan, where MONAI would hand it a tensor."""

    def __call__(self, batchdata: Item, *args: Any, **kwargs: Any) -> Any:
        return batchdata["scan"], None, (batchdata["path"],), {}


class Detect(Inferer):
    """The bundle's detector, run on the bundle's `network`. Its `pred` is a scan's `Reading`."""

    def __init__(self, package: str, network: Classifier, candidates_file: str | None = None) -> None:
        self._detector, self._candidates_file = Detector.load(package, network), candidates_file
        self._supplied = read_candidates(Path(candidates_file)) if candidates_file else None

    def __call__(self, inputs: Scan, network: Any, path: str) -> Reading:  # type: ignore[override]
        return self._detector.detect(inputs, path, self._supplied, self._candidates_file)


class FindMasses(Inferer):
    """lesion_seg on its own. Its `pred` is a `Reading` of a scan's masses, with no search for nodules."""

    def __init__(self, package: str, device: torch.device) -> None:
        self._outliner, self._version = load_outliner(Path(package), device), read_manifest(Path(package)).version

    def __call__(self, inputs: Scan, network: Any, path: str) -> Reading:  # type: ignore[override]
        lungs = find_lungs(inputs, path)
        masses = self._outliner.find_masses(inputs, lungs)
        rows = [(inputs.seriesuid, *mass.centre, mass.confidence) for mass in masses]
        marks, threshold = pd.DataFrame(rows, columns=SCORE_COLUMNS), self._outliner.mass_threshold
        findings = describe_findings(marks, masses, inputs, lungs)
        return Reading(
            inputs, lungs, self._version, threshold, marks, findings, masses, pd.DataFrame(index=marks.index)
        )


@dataclass(eq=False)
class SaveOutlinesd(Transform):
    """Write the scan's `outlines.nii.gz`."""

    output_dir: str

    def __call__(self, data: Item) -> Item:
        scan, outlines = data["pred"].scan, data["pred"].outlines
        with atomic(Path(self.output_dir, folder_name(scan.seriesuid), "outlines.nii.gz")) as partial:
            partial.write_bytes(render_nifti(scan, without_overlap(scan, outlines)))
        return data


@dataclass(eq=False)
class SaveTablesd(Transform):
    """Write `scores.csv` and `findings.csv` for all the scans so far."""

    output_dir: str
    candidates_file: str | None = None
    _tables: list[tuple[pd.DataFrame, pd.DataFrame]] = field(default_factory=list)

    def __call__(self, data: Item) -> Item:
        self._tables.append((data["pred"].scores, data["pred"].findings))
        write_tables(Path(self.output_dir), *joined(self._tables, in_file_order=bool(self.candidates_file)))
        return data
