"""Run a detector over a store's patients, and keep what it said of every candidate."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from lungfusion.candidates.lungs import find_lungs
from lungfusion.candidates.matching import clearly_labelled, hits
from lungfusion.datasets.store import Store, close_volumes
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import CandidateSource
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.detection.survey import Survey
from lungfusion.evaluation.froc import MAX_MARKS_PER_SCAN, Froc, match
from lungfusion.findings.record import describe_scan
from lungfusion.parallel import progress
from lungfusion.tables import POINT, XYZ

CANDIDATE_COLUMNS = {
    "volume": int,
    **dict.fromkeys([*XYZ, "logit"], float),
    "class": int,
    "nodule": int,
    "labelled": bool,
}
MARK_COLUMNS = {
    "volume": int,
    **dict.fromkeys([*XYZ, "logit"], float),
    "is_finding": bool,
    "is_mass": bool,
    "outline": object,
}


@dataclass(frozen=True, eq=False)
class Scored:
    patients: Store
    surveys: dict[int, Survey]
    """By volume."""
    candidates: pd.DataFrame
    """With each one's `logit` and `class`, the `nodule` that it is on or -1, and whether it is plainly `labelled`."""
    decisions: pd.DataFrame
    """The logits of every level, for the same rows."""
    marks: pd.DataFrame
    """What `predict` would write to `scores.csv` for the whole scans, and each crop's one mark.

    A finding has its `outline`, unless its candidate was listed. `is_mass` says that the search for masses made it.
    """
    descriptions: dict[int, dict[str, Any]] = field(default_factory=dict)
    """What a scan's record says of each scan that was searched, by volume."""

    @classmethod
    def pooled(cls, store: Store, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        candidates, decisions, marks = (
            pd.concat([getattr(part, name) for part in parts], ignore_index=True)
            for name in ("candidates", "decisions", "marks")
        )
        return cls(
            store.select({patient for part in parts for patient in part.patients.volumes.patient_id}),
            {volume: survey for part in parts for volume, survey in part.surveys.items()},
            candidates,
            decisions,
            marks,
            {volume: said for part in parts for volume, said in part.descriptions.items()},
        )

    def marked_by(self, detector: Detector) -> Self:
        """The same surveys, merged at this detector's threshold."""
        tables = []
        for volume, survey in self.surveys.items():
            marks = detector.marks(self.patients.scan(volume), survey)
            outlines = [marks.outlines.get(row) for row in marks.table.index]
            tables.append(marks.table.assign(volume=volume, is_mass=marks.table.index < 0, outline=outlines))
            close_volumes()
        return replace(self, marks=_joined(tables, MARK_COLUMNS))

    def calibrated(self, point: OperatingPoint) -> Self:
        """With a `probability` for each mark, and a `finding` of 1 or 0."""
        columns = {"probability": point.probability(self.marks.logit), "finding": self.marks.is_finding.astype(float)}
        return replace(self, marks=self.marks.assign(**columns))

    @property
    def labelled(self) -> pd.DataFrame:
        return self.candidates[self.candidates.labelled]

    def froc(self, score: str = "logit", *, crops: bool = False) -> Froc:
        """By the marks' column `score`. With `crops`, their nodules count too, each scored at its annotated centre."""
        patients, marks = self.patients, self.marks.assign(score=self.marks[score])
        # Findings all tie, so the limit would drop every one in a scan that is flooded with them.
        froc = match_scans(marks, patients.nodules, patients, np.inf if score == "finding" else MAX_MARKS_PER_SCAN)
        if not crops:
            return froc
        cubes = patients.of_kind(marks, "crop").merge(patients.nodules[["volume", "diameter_mm"]], on="volume")
        return froc.with_crops(cubes, patients.volumes.patient_id[cubes.volume].to_numpy())

    def submission(self) -> pd.DataFrame:
        """The whole scans' marks in LUNA16's form. They must be `calibrated`."""
        marks = self.patients.of_kind(self.marks, "scan")
        return marks.assign(seriesuid=self.patients.volumes.seriesuid[marks.volume].to_numpy())[[*POINT, "probability"]]


def match_scans(marks: pd.DataFrame, nodules: pd.DataFrame, store: Store, limit: float) -> Froc:
    """Match the marks on a store's whole scans."""
    scans = store.volumes[store.volumes.kind == "scan"]
    froc = match(store.of_kind(marks, "scan"), nodules, store.excluded, list(scans.index), "volume", limit)
    return replace(froc, patients=pd.factorize(scans.patient_id)[0])


def score_patients(detector: Detector, patients: Store, source: CandidateSource = "finder") -> Scored:
    """Whole scans are searched as raw ones are, unless the `source` is "listed" and the store has a list for them."""
    volumes = patients.volumes[patients.volumes.kind != "donor"]
    listed = patients.listed_scans() if source == "listed" else set()
    surveys, descriptions, tables = {}, {}, []
    for volume, kind in progress(volumes.kind.items(), "scoring", len(volumes)):
        scan, nodules = patients.scan(volume), patients.nodules[patients.nodules.volume == volume]
        if kind == "scan" and volume not in listed:
            lungs = find_lungs(scan, f"scan {patients.volumes.seriesuid[volume]}")
            survey, descriptions[volume] = detector.survey(scan, lungs), describe_scan(scan, lungs)
            labels = hits(survey.points, nodules).any(axis=1)
            labelled = clearly_labelled(survey.points, nodules, patients.excluded[patients.excluded.volume == volume])
        else:
            rows = patients.candidates[(patients.candidates.volume == volume) & patients.candidates.scored]
            survey, labels, labelled = detector.survey_points(scan, rows), rows["class"].to_numpy(), rows.trained
        surveys[volume] = survey
        close_volumes()
        tables.append(
            survey.candidates[XYZ].assign(
                **{"class": labels},
                volume=volume,
                nodule=np.where(hits(survey.points, nodules), nodules.index, -1).max(axis=1, initial=-1),
                labelled=labelled,
                logit=survey.decisions[:, -1],
            )
        )
    names = detector.manifest.decisions
    logits = np.concatenate([np.empty((0, len(names)), np.float32), *(each.decisions for each in surveys.values())])
    candidates = _joined(tables, CANDIDATE_COLUMNS)
    decisions = pd.DataFrame(logits, columns=names)
    return Scored(patients, surveys, candidates, decisions, candidates[:0], descriptions).marked_by(detector)


def _joined(tables: list[pd.DataFrame], columns: Mapping[str, type]) -> pd.DataFrame:
    return pd.concat(tables or [pd.DataFrame(columns=list(columns))], ignore_index=True).astype(columns)
