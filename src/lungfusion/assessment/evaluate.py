"""`lungfusion evaluate`: how good are these models on our scans?"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lungfusion.assessment.page import render_page
from lungfusion.assessment.records import scan_records
from lungfusion.assessment.result import Result, size_notes
from lungfusion.assessment.unseen import Lineages, unseen_scans
from lungfusion.datasets.labelled_folder import open_labelled
from lungfusion.detection.detector import Detector
from lungfusion.detection.lineages import read_lineages
from lungfusion.detection.loading import open_package
from lungfusion.errors import InputError
from lungfusion.evaluation.scored import score_patients
from lungfusion.evaluation.tally import tally
from lungfusion.files import atomic, write_json
from lungfusion.locations import DEFAULT_MODEL, project_root
from lungfusion.monitoring.reference import leave_reference
from lungfusion.tables import POINT, write_table

PathLike = str | os.PathLike[str]
MAX_MODELS = 6  # as many as the page has colours
LESION_COLUMNS = [*POINT, "diameter_mm", "type", "found", "probability", "found_diameter_mm", "found_type", "dice"]
FALSE_COLUMNS = [*POINT, "probability", "diameter_mm", "type"]


@dataclass(frozen=True)
class Evaluation:
    """The contents of the files of these names."""

    metrics: dict[str, Any]
    groups: pd.DataFrame
    comparison: pd.DataFrame
    lesions: pd.DataFrame
    false_findings: pd.DataFrame


def evaluate(
    data: PathLike,
    *,
    output: PathLike | None = None,
    model: PathLike | Sequence[PathLike] = DEFAULT_MODEL,
    skip_seen: bool = False,
    allow_unknown_patients: bool = False,
    device: str = "auto",
    workers: int = 1,
) -> Evaluation:
    """Measure a model on a labelled folder or a store. Of several, each later one is compared with the first.

    With `output`, also write the tables, the page and the reference for drift there, and in a project log a run.
    """
    names = [os.fspath(each) for each in ([model] if isinstance(model, str | os.PathLike) else model)]
    data, folder = Path(data), None if output is None else Path(output)
    if folder:
        _require_usable(folder, data)
    detectors, lineages = _load(names, device)
    with open_labelled(data, workers=workers) as whole:
        store, notes = unseen_scans(
            whole, data, lineages, skip_seen=skip_seen, allow_unknown_patients=allow_unknown_patients
        )
        scored = [score_patients(each, store).calibrated(each.manifest.operating_point) for each in detectors]
        tallies = [tally(each) for each in scored]
        results = [
            Result(name, detector.manifest, counted, None if counted is tallies[0] else tallies[0])
            for name, detector, counted in zip(names, detectors, tallies, strict=True)
        ]
        evaluation = _gathered(results, notes := size_notes(results[0].metrics) + notes)
        if folder is None:
            return evaluation
        page = render_page(results, notes, store)
    # It is written last, so that a folder with metrics.json holds one whole evaluation.
    (folder / "metrics.json").unlink(missing_ok=True)
    for result, each in zip(results, scored, strict=True):
        leave_reference(
            scan_records(each, result.manifest), store.volumes.patient_id, None if result.baseline else folder
        )
    _write(evaluation, page, folder)
    if (project_root() / ".dvc").is_dir():
        from lungfusion.tracking.evaluations import log_assessment

        shared = [path for name in ("metrics.json", "groups.csv", "comparison.csv") if (path := folder / name).exists()]
        page = render_page(results, notes)
        for result in results:
            log_assessment(result.metrics, store.digest, shared, page)
    return evaluation


def _require_usable(folder: Path, data: Path) -> None:
    """Before the scans are read, which may take hours."""
    if folder.is_file():
        raise InputError(f"{folder}: is a file; name a folder for the output")
    if folder.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{folder}: lies in the data, where it would be read next time; name a folder beside that")
    nearest = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{folder}: cannot be written; name another folder")


def _load(names: list[str], device: str) -> tuple[list[Detector], dict[str, Lineages]]:
    if not 0 < len(names) <= MAX_MODELS:
        raise InputError(f"{len(names)} models were given; give 1 to {MAX_MODELS}")
    detectors: list[Detector] = []
    lineages: dict[str, Lineages] = {}
    for name in names:
        with open_package(name) as package:
            detector, lineages[name] = Detector.load(package, name=name, device=device), read_lineages(package)
        if detector.manifest.calibrated_on == "listed":
            raise InputError(
                f"{name}: its threshold was fitted on listed candidates, not on the finder's; give it one for the "
                "finder's with `lungfusion calibrate`"
            )
        if any(detector.manifest.version == each.manifest.version for each in detectors):
            raise InputError(f"{name}: is {detector.manifest.version}, which was already given; give each model once")
        detectors.append(detector)
    return detectors, lineages


def _gathered(results: list[Result], notes: list[str]) -> Evaluation:
    def located(result: Result, rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
        rows = rows.assign(model=result.manifest.version, seriesuid=rows.volume.map(result.tally.scans.seriesuid))
        return rows[["model", *columns]]

    tables = (
        [each.table(each.groups) for each in results],
        [each.table(each.gains) for each in results],
        [located(each, each.tally.lesions, LESION_COLUMNS) for each in results],
        [located(each, each.tally.false, FALSE_COLUMNS) for each in results],
    )
    metrics = results[0].metrics | {"notes": notes, "compared": [each.metrics for each in results[1:]]}
    return Evaluation(metrics, *(pd.concat(parts, ignore_index=True) for parts in tables))


def _write(evaluation: Evaluation, page: str, folder: Path) -> None:
    (folder / "comparison.csv").unlink(missing_ok=True)
    for name in ("groups", "lesions", "false_findings", *(["comparison"] if len(evaluation.comparison) else [])):
        write_table(folder / f"{name}.csv", getattr(evaluation, name))
    with atomic(folder / "report.html") as partial:
        partial.write_text(page, encoding="utf-8")
    write_json(folder / "metrics.json", evaluation.metrics)
