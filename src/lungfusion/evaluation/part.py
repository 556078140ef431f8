"""What the evaluate configs point at: a network's uncalibrated figures on one part of a split."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lungfusion.datasets.store import Store
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.detection.scoring import Scoring
from lungfusion.evaluation.scored import score_patients
from lungfusion.evaluation.scores import rank_metrics
from lungfusion.files import write_json
from lungfusion.locations import OUTLINER
from lungfusion.networks.classifier import Classifier
from lungfusion.scans.views import Views
from lungfusion.tables import write_table


def score_part(
    bundle: str, network: Classifier, views: Views, scoring: dict[str, Any], patients: Store, output_dir: str
) -> None:
    """Write `submission.csv` and `metrics.json`, on the candidates that the store was prepared with."""
    manifest = Manifest.of(type(network).__name__, network, views, Scoring(**scoring))
    carried = read_manifest(Path(bundle, OUTLINER)).version if Path(bundle, OUTLINER).is_dir() else None
    detector = Detector.assemble(replace(manifest, outliner=carried), Path(bundle), network)
    scored = score_patients(detector, patients, "listed").calibrated(manifest.operating_point)
    write_table(Path(output_dir, "submission.csv"), scored.submission())
    metrics = rank_metrics(scored) | {"cpm": scored.froc().cpm()}
    write_json(Path(output_dir, "metrics.json"), metrics)
    print(metrics)
