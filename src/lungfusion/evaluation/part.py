"""What the evaluate configs point at: score one part's candidates and keep every decision."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer

from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.detection.scoring import ONE_LOOK, Looks
from lungfusion.evaluation.report import submission_table
from lungfusion.evaluation.scores import froc_of, rank_metrics
from lungfusion.files import write_json
from lungfusion.parallel import progress
from lungfusion.tables import write_table

GLANCED = "final after the glance"


@dataclass(eq=False)
class AllDecisions(Inferer):
    """Every level's logits for every candidate, then the final one after the glance. In float32, so that none tie."""

    looks: Looks = ONE_LOOK

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        logits = self.looks.mirrored(inputs, network.decisions)
        final = logits[:, -1:]
        if self.looks.glance:
            final = self.looks.after_glance(network.glance(inputs), final)
        return torch.cat([logits, final], dim=1)


@dataclass(eq=False, kw_only=True)
class ScoringSession:
    evaluator: SupervisedEvaluator
    output_dir: str

    def decisions(self) -> pd.DataFrame:
        """A column of logits for each decision and one for `GLANCED`, indexed like the store's candidates."""
        evaluator: Any = self.evaluator
        batches, names = evaluator.data_loader.dataset, [*evaluator.network.decision_names(), GLANCED]
        logits = [np.empty((0, len(names)), np.float32)]
        steps = progress(range(len(batches)), "scoring", len(batches))

        @evaluator.on(Events.ITERATION_COMPLETED)
        def keep() -> None:
            logits.append(evaluator.state.output["pred"].cpu().numpy())
            next(steps)

        if len(batches):
            evaluator.run()
        steps.close()
        return pd.DataFrame(np.concatenate(logits), index=batches.rows, columns=names)

    def run(self) -> None:
        """Write `submission.csv`, with uncalibrated scores, and `metrics.json`."""
        store = self.evaluator.data_loader.dataset.store  # type: ignore[union-attr]
        logits = self.decisions()[GLANCED]
        scores = pd.Series(OperatingPoint().probability(logits), logits.index)
        write_table(Path(self.output_dir, "submission.csv"), submission_table(store, logits, scores))
        metrics = rank_metrics(store, logits) | {"cpm": froc_of(store, logits).cpm()}
        write_json(Path(self.output_dir, "metrics.json"), metrics)
        print(metrics)
