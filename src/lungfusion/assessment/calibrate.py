"""`lungfusion calibrate`: the same weights, with a threshold that was set on a site's own scans."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lungfusion.assessment.card import calibrated_card
from lungfusion.assessment.records import scan_records
from lungfusion.assessment.result import size_notes
from lungfusion.assessment.unseen import unseen_scans
from lungfusion.datasets.labelled_folder import open_labelled
from lungfusion.datasets.store import Store
from lungfusion.detection.detector import Detector
from lungfusion.detection.lineages import read_lineages
from lungfusion.detection.loading import open_package
from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.errors import InputError
from lungfusion.evaluation.figures import figures
from lungfusion.evaluation.scored import score_patients
from lungfusion.evaluation.tally import tally
from lungfusion.evaluation.targets import Target, meet_target
from lungfusion.evaluation.truth import labelled_lesions
from lungfusion.files import atomic, read_json, require_empty, write_json
from lungfusion.locations import DEFAULT_MODEL
from lungfusion.monitoring.reference import leave_reference
from lungfusion.packaging.copying import copy_package
from lungfusion.tracking.lineage import LINEAGE_FORMAT
from lungfusion.tracking.patients import record_patients

PathLike = str | os.PathLike[str]


def calibrate(
    data: PathLike,
    *,
    output: PathLike,
    model: PathLike = DEFAULT_MODEL,
    fp_per_scan: float | None = None,
    sensitivity: float | None = None,
    skip_seen: bool = False,
    allow_unknown_patients: bool = False,
    device: str = "auto",
    workers: int = 1,
) -> dict[str, Any]:
    """Write a package whose threshold gives at most `fp_per_scan`, or at least `sensitivity`, on the labelled scans.

    Returns its version as `model`, and the figures on those scans `before` and `after`, as its manifest keeps them.
    """
    target, data, output, name = Target(fp_per_scan, sensitivity), Path(data), Path(output).resolve(), os.fspath(model)
    require_empty(output)
    with open_package(name) as source, atomic(output) as package:
        if output.is_relative_to(source.resolve()):
            raise InputError(f"{output}: lies in the model's own folder; name a folder beside that")
        parent, lineages = Detector.load(source, name=name, device=device), {name: read_lineages(source)}
        copy_package(source, package)
        with open_labelled(data, workers=workers) as whole:
            # Patients who only set an earlier threshold, or chose an epoch, can set this one.
            store, notes = unseen_scans(
                whole,
                data,
                lineages,
                roles=["training"],
                skip_seen=skip_seen,
                allow_unknown_patients=allow_unknown_patients,
            )
            if target.sensitivity and labelled_lesions(store).empty:
                raise InputError(f"{data}: has no labelled lesion to find; label some, or give --fp-per-scan")
            before = score_patients(parent, store).calibrated(parent.manifest.operating_point)
            detector, after = meet_target(parent, before, target)
            rows = {
                stage: {"threshold": each.manifest.operating_point.threshold} | figures(tally(scored))
                for stage, each, scored in (("before", parent, before), ("after", detector, after))
            }
        calibration = {"parent": parent.manifest.version, "target": asdict(target), **rows}
        calibration["notes"] = size_notes(rows["after"]) + notes
        manifest = _rewrite(package, detector.manifest, calibration, store)
        leave_reference(scan_records(after, manifest), store.volumes.patient_id, package)
    return {"model": manifest.version} | calibration


def _rewrite(package: Path, calibrated: Manifest, calibration: dict[str, Any], patients: Store) -> Manifest:
    manifest, path = read_manifest(package), package / "models" / "lineage.json"
    write_json(path, read_json(path) | {"format_version": LINEAGE_FORMAT, "calibration": record_patients(patients)})
    manifest = replace(
        manifest,
        operating_point=calibrated.operating_point,
        calibrated_on=calibrated.calibrated_on,
        public_patients=False,
        metrics=manifest.metrics | {"calibration": calibration},
    ).with_files(package)
    manifest.write(package)
    card = package / "docs" / "README.md"
    card.write_text(calibrated_card(card.read_text("utf-8"), manifest), "utf-8")
    return manifest
