"""Try fusing the two classifiers and the outline's confidence, out of fold.

    python scripts/check_fusion.py

Run it after `dvc repro`. Each fusion is a fixed formula, so nothing is fitted on the patients that it is scored on.
"""

from dataclasses import replace

import numpy as np

from lungfusion.datasets.splits import REFIT, read_folds
from lungfusion.datasets.store import Store, open_store
from lungfusion.detection.detector import Detector
from lungfusion.evaluation.froc import Froc
from lungfusion.evaluation.scored import Scored, score_patients
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE
from lungfusion.scans.scan import Array, Scan

OUTLINED = 40  # of each scan's best candidates, far more than eight false positives need
DISMISSED = -99.0


def with_confidence(detector: Detector, scan: Scan, points: Array, logits: Array) -> Array:
    """The odds, times the outlining network's probability of a lesion."""
    best, fused = np.argsort(-logits)[:OUTLINED], np.full(len(logits), DISMISSED)
    confidences = np.array([each.confidence for each in detector.outliner.outline(scan, points[best])])
    fused[best] = logits[best] + np.log(confidences + 1e-6)
    return fused


def score_fold(fold: str, patients: Store) -> dict[str, Scored]:
    msh_cnn, mfmpf = (Detector.load(OUTPUTS / model / "detector" / fold) for model in ("msh_cnn", "mfmpf"))
    scored, surveys = score_patients(msh_cnn, patients), {}
    for volume, survey in scored.surveys.items():
        scan, first = patients.scan(volume), survey.decisions[:, -1]
        second = mfmpf.decisions(scan, survey.points)[:, -1]
        mean = (first + second) / 2
        scores = {
            "MFMPF": second,
            "The mean of their logits": mean,
            "That mean, with the outline's confidence": with_confidence(msh_cnn, scan, survey.points, mean),
        }
        for name, logits in scores.items():
            surveys.setdefault(name, {})[volume] = replace(survey, decisions=logits[:, None])
    return {"MSH-CNN": scored} | {
        name: replace(scored, surveys=each).marked_by(mfmpf if name == "MFMPF" else msh_cnn)
        for name, each in surveys.items()
    }


def gain(froc: Froc, other: Froc) -> str:
    """With its 95% interval, from the same resamples of patients for both."""
    low, high = np.percentile([froc.cpm(each) - other.cpm(each) for each in froc.resamples()], [2.5, 97.5])
    return f"{froc.cpm() - other.cpm():+.3f} ({low:+.3f} to {high:+.3f})"


def main() -> None:
    folds = read_folds(SPLIT, store := open_store(STORE))
    parts = [score_fold(fold, store.select(folds[fold]["test"])) for fold in folds if fold != REFIT]
    pooled = {name: Scored.pooled(store, [part[name] for part in parts]) for name in parts[0]}
    frocs = {name: scored.froc(crops=True) for name, scored in pooled.items()}
    best = max(("MSH-CNN", "MFMPF"), key=lambda name: frocs[name].cpm())
    print(
        f"| Score | CPM on whole scans | With crops | Gain with crops over {best} (95% interval) |\n|---|---|---|---|"
    )
    for name, froc in frocs.items():
        over_best = "" if name == best else gain(froc, frocs[best])
        print(f"| {name} | {pooled[name].froc().cpm():.3f} | {froc.cpm():.3f} | {over_best} |")


if __name__ == "__main__":
    main()
