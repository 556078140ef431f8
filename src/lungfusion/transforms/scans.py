"""What the inference configs point at: a batch's inputs, their scans, the detector, and the folder of results."""

import gc
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from monai.engines import PrepareBatch
from monai.inferers import Inferer
from monai.transforms import Transform

from lungfusion.batches.batch import Batch
from lungfusion.batches.job import Done, Job
from lungfusion.candidates.lungs import find_lungs
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import read_manifest
from lungfusion.detection.outcome import Search
from lungfusion.detection.saved_outliner import load_outliner
from lungfusion.errors import InputError
from lungfusion.findings.reading import SCORE_COLUMNS, Reading, describe_findings
from lungfusion.networks.classifier import Classifier
from lungfusion.scans.scan import Scan

Item = dict[str, Any]
ONLY_MASSES = "Only masses were searched for, and no nodules"


class ScanBatch(Batch):
    """What is left to do of the scans at `path`. Each gets its rows and its `outlines.nii.gz`."""

    def __init__(self, path: str, output_dir: str, inferer: _Searching, candidates_file: str | None = None) -> None:
        candidates, search = Path(candidates_file) if candidates_file else None, inferer.search
        if isinstance(search, Detector) and not candidates:
            search.require_finder()
        gc.collect()  # the batch of a workflow that was initialised again holds the folder until it is freed
        super().__init__([Path(path)], Path(output_dir), search.version, candidates, ["outlines.nii.gz"])
        self.items = [{"job": job, "number": number} for number, job in enumerate(self.jobs)]

    def conclude(self) -> None:
        """As on the command line, an input that could not be used fails the run once the others are done."""
        self.close()
        for note in self.notes:
            logging.getLogger(__name__).warning(note)
        if self.errors:
            raise InputError("\n".join(self.errors))


class LoadScand(Transform):
    """An input's `scans`. They are decoded one by one as they are asked for, since an archive may hold many."""

    def __call__(self, data: Item) -> Item:
        return data | {"scans": data["job"].load()}


class ScansAndJob(PrepareBatch):
    """Hand the inferer whole scans, where MONAI would hand it a tensor."""

    def __call__(self, batchdata: Item, *args: Any, **kwargs: Any) -> Any:
        return batchdata["scans"], None, (batchdata["job"],), {}


class _Searching(Inferer):
    search: Search

    def __call__(self, inputs: Any, network: Any, job: Job) -> Done:
        return job.finish(self.search, inputs)


class Detect(_Searching):
    """The bundle's detector, run on the bundle's `network`."""

    def __init__(self, package: str, network: Classifier) -> None:
        self.search = Detector.load(package, network)


class FindMasses(_Searching):
    """lesion_seg on its own, with no search for nodules."""

    def __init__(self, package: str, device: torch.device) -> None:
        self._outliner, self.version = load_outliner(Path(package), device), read_manifest(Path(package)).version
        self.search = self

    def detect(self, scan: Scan, name: object, supplied: pd.DataFrame | None, supplied_name: object) -> Reading:
        lungs = find_lungs(scan, name)
        masses = self._outliner.find_masses(scan, lungs)
        marks = pd.DataFrame(
            [(scan.seriesuid, *mass.centre, mass.confidence) for mass in masses], columns=SCORE_COLUMNS
        )
        findings, decisions = describe_findings(marks, masses, scan, lungs), pd.DataFrame(index=marks.index)
        threshold = self._outliner.mass_threshold
        return Reading(scan, lungs, self.version, threshold, marks, findings, masses, decisions, (ONLY_MASSES,))


@dataclass(eq=False)
class SaveResultsd(Transform):
    batch: Batch

    def __call__(self, data: Item) -> Item:
        self.batch.keep(data["number"], data["pred"])
        return data
