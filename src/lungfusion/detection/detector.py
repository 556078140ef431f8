"""Every step from a scan to its findings. Whatever reports a figure or answers a request calls this."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from lungfusion.candidates.finder import RANKER, Ranker, find_candidates
from lungfusion.candidates.lungs import Lungs, find_lungs
from lungfusion.candidates.merging import merge_marks
from lungfusion.detection.engines import Engines, openvino_engines, torch_engines
from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.detection.probe import require_same_answers
from lungfusion.errors import InputError
from lungfusion.files import read_json
from lungfusion.findings.measurement import measure
from lungfusion.findings.reading import SCORE_COLUMNS, Reading, describe_findings
from lungfusion.networks.classifier import Classifier
from lungfusion.networks.devices import pick_device
from lungfusion.networks.weights import build_network, with_weights
from lungfusion.scans.sampler import network_input
from lungfusion.scans.scan import Array, Scan, require_inside
from lungfusion.scans.views import Views, build_views
from lungfusion.tables import XYZ

BATCH_SIZE = {"cpu": 64, "cuda": 512}
MAX_CANDIDATES_PER_SCAN = 50_000


@dataclass(frozen=True)
class Search:
    """The places to score in one scan. The finder's have a `diameter_mm`, and their marks are merged."""

    scan: Scan
    lungs: Lungs | None
    candidates: pd.DataFrame

    @property
    def points(self) -> Array:
        return self.candidates[XYZ].to_numpy(float)


@dataclass(frozen=True, eq=False)
class Detector:
    manifest: Manifest
    engines: Engines
    ranker: Ranker

    @classmethod
    def load(cls, package: str | Path, network: Classifier | None = None, *, name: object = None) -> Self:
        """A saved detector, if the running code still answers as the code that evaluated it did. `name` is for errors.

        It runs `network` if that is given; else the package's graphs on a CPU, or its weights on a GPU.
        """
        detector = cls.assemble(read_manifest(Path(package)), Path(package), network)
        require_same_answers(detector.manifest.probe, detector, name or package)
        return detector

    @classmethod
    def assemble(cls, manifest: Manifest, package: Path, network: Classifier | None = None) -> Self:
        graph, device = manifest.path(package, "model.onnx"), pick_device()
        if network is None and graph and device.type == "cpu":
            engines = openvino_engines(graph, manifest.path(package, "prefilter.onnx"))
        else:
            weights = manifest.path(package, "model.pt")
            engines = torch_engines(network or with_weights(build_network(manifest.network), weights, device))
        return cls(manifest, engines, read_json(manifest.path(package, "ranker.json") or RANKER))

    def with_settings(self, **changes: Any) -> Self:
        """The same network under other entries of the manifest."""
        return replace(self, manifest=replace(self.manifest, **changes, registered_as=None))

    def without_prefilter(self) -> Self:
        return self.with_settings(scoring=replace(self.manifest.scoring, prefilter=False))

    @cached_property
    def views(self) -> Views:
        return build_views(self.manifest.views)

    def detect(
        self, scan: Scan, name: object = "scan", supplied: pd.DataFrame | None = None, supplied_name: object = ""
    ) -> Reading:
        """Read a scan at the finder's candidates, or at its rows of `supplied`. The names are for errors."""
        if supplied is not None:
            search = _at_supplied(scan, supplied, supplied_name)
        elif self.manifest.calibrated_on == "listed":
            raise InputError(
                f"{self.manifest.version}: its threshold was fitted on listed candidates, not on the finder's; supply "
                "candidates, or set `evaluation: {candidates: finder}` and run `dvc repro`, which does not retrain"
            )
        else:
            search = self.search(scan, name)
        return self._conclude(search, self.decisions(scan, search.points))

    def search(self, scan: Scan, name: object = "scan", *, limit: int | None = None) -> Search:
        lungs, limit = find_lungs(scan, name), limit or self.manifest.scoring.candidates_per_scan
        return Search(scan, lungs, find_candidates(scan, lungs, limit, self.ranker))

    def decisions(self, scan: Scan, points: Array) -> Array:
        """For points in LPS millimetres, the logits of each of the manifest's `decisions`. The last is final."""
        device = self.engines.device
        size = BATCH_SIZE[device.type]
        batches = [
            self.decide(network_input(scan, points[start : start + size], self.views, device))
            for start in range(0, len(points), size)
        ]
        return np.concatenate([np.empty((0, len(self.manifest.decisions)), np.float32), *batches])

    @torch.inference_mode()
    def decide(self, image: torch.Tensor) -> Array:
        """`decisions`, for windowed views on the detector's device."""
        engines, columns = self.engines, len(self.manifest.decisions)
        return self.manifest.scoring.decisions(image, engines.prefilter, engines.network, columns).cpu().numpy()

    def score(self, scan: Scan, points: Array) -> Array:
        """The calibrated probability that each point is a nodule."""
        return self.manifest.operating_point.probability(self.decisions(scan, points)[:, -1])

    def marks(self, search: Search, logits: Array) -> Array:
        """The positions of the candidates that are reported: of the finder's the best on each structure, else all."""
        if "diameter_mm" not in search.candidates:
            return np.arange(len(logits))
        return merge_marks(search.points, logits, search.candidates.diameter_mm.to_numpy())

    def _conclude(self, search: Search, decisions: Array) -> Reading:
        scan, manifest, logits = search.scan, self.manifest, decisions[:, -1]
        point = manifest.operating_point
        scores = search.candidates.assign(seriesuid=scan.seriesuid, probability=point.probability(logits))
        scores = scores.iloc[self.marks(search, logits)][SCORE_COLUMNS]
        found = scores[scores.probability > point.threshold].sort_values("probability", ascending=False, kind="stable")
        outlines = [measure(scan, each) for each in found[XYZ].to_numpy(float)]
        findings = describe_findings(found, outlines, scan, search.lungs)
        levels = pd.DataFrame(decisions, search.candidates.index, manifest.decisions).loc[found.index]
        return Reading(scan, search.lungs, manifest.version, point.threshold, scores, findings, outlines, levels)


def _at_supplied(scan: Scan, supplied: pd.DataFrame, name: object) -> Search:
    rows = supplied.loc[supplied.seriesuid == scan.seriesuid, XYZ]
    if len(rows) > MAX_CANDIDATES_PER_SCAN:
        raise InputError(f"{name}: has over {MAX_CANDIDATES_PER_SCAN:,} candidates for one scan; split it")
    require_inside(scan, rows.to_numpy(float), rows.index, str(name))
    with suppress(InputError):
        return Search(scan, find_lungs(scan), rows)
    return Search(scan, None, rows)
