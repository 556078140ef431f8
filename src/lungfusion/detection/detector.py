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
from lungfusion.candidates.lungs import Lungs, NoLungsError, find_lungs
from lungfusion.candidates.thinning import strongest_apart
from lungfusion.detection.engines import Engines, openvino_engines, torch_engines
from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.detection.merging import merge_marks
from lungfusion.detection.outliner import Outliner
from lungfusion.detection.probe import answer_probe, require_same_answers
from lungfusion.detection.saved_outliner import load_outliner, outliner_package
from lungfusion.detection.survey import Marks, Survey
from lungfusion.errors import InputError
from lungfusion.files import read_json
from lungfusion.findings.reading import SCORE_COLUMNS, Reading, describe_findings
from lungfusion.locations import MODELS, OUTLINER
from lungfusion.networks.classifier import Classifier
from lungfusion.networks.devices import pick_device
from lungfusion.networks.weights import build_network, with_weights
from lungfusion.scans.sampler import network_input
from lungfusion.scans.scan import Array, Scan, require_inside
from lungfusion.scans.views import Views, build_views
from lungfusion.tables import XYZ

BATCH_SIZE = {"cpu": 64, "cuda": 1024}
MAX_CANDIDATES_PER_SCAN = 50_000
MAX_DEPTH = 5  # times `candidates_per_scan`
LAST_RANKS = 100
NEW_PLACE_MM = 8.0


@dataclass(frozen=True, eq=False)
class Detector:
    manifest: Manifest
    engines: Engines
    ranker: Ranker
    outliner: Outliner

    @classmethod
    def load(
        cls, package: str | Path, network: Classifier | None = None, *, name: object = None, device: str = "auto"
    ) -> Self:
        """A saved detector, if the running code still answers as the code that evaluated it did. `name` is for errors.

        It runs `network` if that is given; else the package's graphs on a CPU, or its weights on a GPU.
        """
        manifest, name = read_manifest(Path(package)), name or package
        if manifest.name == OUTLINER:
            raise InputError(
                f"{name}: outlines for a detector, and finds no nodules itself; give {' or '.join(MODELS)}"
            )
        detector = cls.assemble(manifest, Path(package), network, name=name, device=device)
        require_same_answers(manifest.probe, lambda: answer_probe(detector), name)
        return detector

    @classmethod
    def assemble(
        cls,
        manifest: Manifest,
        package: Path,
        network: Classifier | None = None,
        *,
        name: object = None,
        device: str = "auto",
    ) -> Self:
        graph, chosen = manifest.path(package, "model.onnx"), pick_device(device)
        if compiled := network is None and chosen.type == "cpu":
            assert graph
            engines = openvino_engines(graph, manifest.path(package, "prefilter.onnx"))
        else:
            weights = manifest.path(package, "model.pt")
            engines = torch_engines(network or with_weights(build_network(manifest.network), weights, chosen))
        outliner = load_outliner(outliner_package(package, manifest), None if compiled else engines.device, name=name)
        return cls(manifest, engines, read_json(manifest.path(package, "ranker.json") or RANKER), outliner)

    def with_settings(self, **changes: Any) -> Self:
        """The same network under other entries of the manifest."""
        return replace(self, manifest=replace(self.manifest, **changes, registered_as=None))

    def with_threshold(self, threshold: float | None) -> Self:
        """It keeps its version, beside which each record gives the threshold."""
        if threshold is None:
            return self
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold: is a probability, so give one from 0 to 1, and not {threshold}")
        point = replace(self.manifest.operating_point, threshold=float(threshold))
        return replace(self, manifest=replace(self.manifest, operating_point=point, registered_as=self.version))

    @property
    def version(self) -> str:
        return self.manifest.version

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
            survey = self.survey_points(scan, _rows_for(scan, supplied, supplied_name))
            return self._conclude(scan, _lungs_if_any(scan, name), survey)
        self.require_finder()
        lungs = find_lungs(scan, name)
        return self._conclude(scan, lungs, self.survey(scan, lungs))

    def require_finder(self) -> None:
        if self.manifest.calibrated_on == "listed":
            raise InputError(
                f"{self.manifest.version}: its threshold was fitted on listed candidates, not on the finder's; supply "
                "candidates, or set `evaluation: {candidates: finder}` and run `dvc repro`, which does not retrain"
            )

    def survey(self, scan: Scan, lungs: Lungs) -> Survey:
        """Search for masses, and score the finder's best candidates. While those keep being nodules, it goes on."""
        first = self.manifest.scoring.candidates_per_scan
        ranked = find_candidates(scan, lungs, MAX_DEPTH * first, self.ranker)
        points = ranked[XYZ].to_numpy()
        decisions = self.decisions(scan, points[:first])
        while (done := len(decisions)) < len(points) and _still_finding(
            points[:done], self._is_finding(decisions[:, -1])
        ):
            decisions = np.concatenate([decisions, self.decisions(scan, points[done : done + 2 * LAST_RANKS])])
        return Survey(ranked[: len(decisions)], decisions, self.outliner.find_masses(scan, lungs))

    def survey_points(self, scan: Scan, candidates: pd.DataFrame) -> Survey:
        return Survey(candidates[XYZ], self.decisions(scan, candidates[XYZ].to_numpy(float)))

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

    def marks(self, scan: Scan, survey: Survey) -> Marks:
        """Every supplied candidate in its order, or one mark for each lesion, best first. Every mass is a finding."""
        logits = survey.decisions[:, -1].astype(float)
        table = survey.candidates[XYZ].assign(logit=logits, is_finding=self._is_finding(logits))
        if survey.is_supplied:
            return Marks(table, {})
        point, diameters = self.manifest.operating_point, survey.candidates.diameter_mm.to_numpy()
        for number, mass in enumerate(survey.masses, start=1):
            table.loc[-number] = (*mass.centre, point.logit(mass.confidence), True)
        points = table[XYZ].to_numpy(float)
        reported, outlines = merge_marks(
            points,
            table.logit.to_numpy(float),
            table.is_finding.to_numpy(bool),
            dict(enumerate(survey.masses, start=len(logits))),
            lambda rows: self.outliner.outline(scan, points[rows], diameters[rows]),
        )
        merged = table.iloc[list(reported)].assign(logit=np.array(list(reported.values()), float))
        merged = merged.sort_values("logit", ascending=False, kind="stable")
        return Marks(merged, {table.index[row]: outline for row, outline in outlines.items()})

    def _is_finding(self, logits: Array) -> Array:
        point = self.manifest.operating_point
        return point.probability(logits) > point.threshold

    def _conclude(self, scan: Scan, lungs: Lungs | None, survey: Survey) -> Reading:
        manifest, point, marks = self.manifest, self.manifest.operating_point, self.marks(scan, survey)
        scores = marks.table.assign(seriesuid=scan.seriesuid, probability=point.probability(marks.table.logit))
        found = scores[scores.is_finding].sort_values("probability", ascending=False, kind="stable")[SCORE_COLUMNS]
        if survey.is_supplied:
            outlines = self.outliner.outline(scan, found[XYZ].to_numpy(float))
        else:
            outlines = [marks.outlines[row] for row in found.index]
        findings = describe_findings(found, outlines, scan, lungs)
        levels = pd.DataFrame(survey.decisions, survey.candidates.index, manifest.decisions).reindex(found.index)
        scores, cautions = scores[SCORE_COLUMNS], self._left_out(survey)
        return Reading(scan, lungs, manifest.version, point.threshold, scores, findings, outlines, levels, cautions)

    def _left_out(self, survey: Survey) -> tuple[str, ...]:
        count = len(survey.candidates)
        if survey.is_supplied:
            return (f"Only the supplied candidates ({count:,}) were scored, and the rest of the scan was not searched",)
        is_full = count >= MAX_DEPTH * self.manifest.scoring.candidates_per_scan
        if is_full and _still_finding(survey.points, self._is_finding(survey.decisions[:, -1])):
            return (
                f"The search stopped at {count:,} candidates while it was still finding nodules, so there are more",
            )
        return ()


def _still_finding(points: Array, is_finding: Array) -> bool:
    """Whether many of the last candidates were findings in new places. Haze and noise give far fewer."""
    rows = np.flatnonzero(is_finding)
    new = rows[strongest_apart(points[rows], -rows, np.full(len(rows), NEW_PLACE_MM))]
    return bool((new >= len(points) - LAST_RANKS).sum() >= LAST_RANKS / 4)


def _rows_for(scan: Scan, supplied: pd.DataFrame, name: object) -> pd.DataFrame:
    rows = supplied.loc[supplied.seriesuid == scan.seriesuid, XYZ]
    if len(rows) > MAX_CANDIDATES_PER_SCAN:
        raise InputError(f"{name}: has over {MAX_CANDIDATES_PER_SCAN:,} candidates for one scan; split it")
    require_inside(scan, rows.to_numpy(float), rows.index, str(name))
    return rows


def _lungs_if_any(scan: Scan, name: object) -> Lungs | None:
    with suppress(NoLungsError):
        return find_lungs(scan, name)
    return None
