"""Run a detector over a store's patients, and keep what it said of every candidate."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from lungfusion.candidates.matching import clearly_labelled, hits
from lungfusion.datasets.store import Store
from lungfusion.detection.detector import Detector, Search
from lungfusion.detection.manifest import CandidateSource
from lungfusion.evaluation.froc import Froc, match
from lungfusion.parallel import progress
from lungfusion.tables import POINT, XYZ

COLUMNS = {"volume": int, **dict.fromkeys([*XYZ, "logit"], float), "class": int, "nodule": int}
COLUMNS |= {"labelled": bool, "reported": bool}


@dataclass(frozen=True, eq=False)
class Scored:
    patients: Store
    candidates: pd.DataFrame
    """With each one's `logit` and `class`; the `nodule` that it is on, or -1; whether it is plainly `labelled`; and
    whether it is `reported`, or merged into a better mark."""
    decisions: pd.DataFrame
    """The logits of every level, for the same rows."""

    @classmethod
    def pooled(cls, store: Store, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        return cls(
            store.select({patient for part in parts for patient in part.patients.volumes.patient_id}),
            pd.concat([part.candidates for part in parts], ignore_index=True),
            pd.concat([part.decisions for part in parts], ignore_index=True),
        )

    def with_columns(self, **columns: object) -> Self:
        return replace(self, candidates=self.candidates.assign(**columns))

    @property
    def labelled(self) -> pd.DataFrame:
        return self.candidates[self.candidates.labelled]

    @property
    def marks(self) -> pd.DataFrame:
        """What `predict` would write to `scores.csv` for the whole scans."""
        return self.patients.of_kind(self.candidates[self.candidates.reported], "scan")

    def froc(self, score: str = "logit", *, crops: bool = False) -> Froc:
        """By the column `score`. With `crops`, their nodules count too, each scored at its annotated centre."""
        patients, marks = self.patients, self.marks
        scans = list(patients.volumes.index[patients.volumes.kind == "scan"])
        froc = match(marks.assign(score=marks[score]), patients.nodules, patients.excluded, scans, "volume")
        if not crops:
            return froc
        cubes = patients.of_kind(self.candidates, "crop")
        cubes = cubes.assign(score=cubes[score], diameter_mm=patients.nodules.diameter_mm[cubes.nodule].to_numpy())
        return froc.with_crops(cubes, patients.volumes.patient_id[cubes.volume].to_numpy())

    def submission(self) -> pd.DataFrame:
        """The marks in LUNA16's form. They need a `probability`."""
        marks = self.marks
        return marks.assign(seriesuid=self.patients.volumes.seriesuid[marks.volume].to_numpy())[[*POINT, "probability"]]


def score_patients(detector: Detector, patients: Store, source: CandidateSource = "finder") -> Scored:
    """Whole scans are searched as raw ones are, unless the `source` is "listed" and the store has a list for them."""
    volumes = patients.volumes[patients.volumes.kind != "donor"]
    listed = listed_scans(patients) if source == "listed" else set()
    tables, decisions = [], [np.empty((0, len(detector.manifest.decisions)), np.float32)]
    for volume, kind in progress(volumes.kind.items(), "scoring", len(volumes)):
        scan, nodules = patients.scan(volume), patients.nodules[patients.nodules.volume == volume]
        if kind == "scan" and volume not in listed:
            search = detector.search(scan, "a scan of the store")
            excluded = patients.excluded[patients.excluded.volume == volume]
            labels = hits(search.points, nodules).any(axis=1)
            labelled = clearly_labelled(search.points, nodules, excluded)
        else:
            rows = patients.candidates[(patients.candidates.volume == volume) & patients.candidates.scored]
            search, labels, labelled = Search(scan, None, rows[XYZ]), rows["class"].to_numpy(), rows.trained.to_numpy()
        decisions.append(detector.decisions(scan, search.points))
        logits = decisions[-1][:, -1]
        tables.append(
            search.candidates[XYZ].assign(
                **{"class": labels},
                volume=volume,
                nodule=np.where(hits(search.points, nodules), nodules.index, -1).max(axis=1, initial=-1),
                labelled=labelled,
                logit=logits,
                reported=np.isin(np.arange(len(logits)), detector.marks(search, logits)),
            )
        )
    candidates = pd.concat(tables or [pd.DataFrame(columns=list(COLUMNS))], ignore_index=True).astype(COLUMNS)
    return Scored(patients, candidates, pd.DataFrame(np.concatenate(decisions), columns=detector.manifest.decisions))


def listed_scans(store: Store) -> set[int]:
    """The whole scans whose candidates came from a list. The finder's have a diameter."""
    found = store.candidates.volume[store.candidates.diameter_mm > 0]
    return set(store.volumes.index[store.volumes.kind == "scan"]) - set(found)
