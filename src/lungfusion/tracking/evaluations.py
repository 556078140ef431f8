"""Test results in MLflow, on the run that trained the model."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lungfusion.tracking.registry import registry
from lungfusion.tracking.runs import RunLog


def log_evaluation(metrics: Mapping[str, Any], folder: Path, lineage: Mapping[str, Any], protocol: str) -> None:
    """Tables that name a series stay out of the run."""
    with RunLog(
        f"{lineage['model']} evaluation", {"model": lineage["model"]}, weights=lineage["weights_sha256"]
    ) as log:
        log.metrics(dict(_numbers(metrics, "test")))
        log.tag("protocol", protocol)
        log.tag("datasets", ", ".join(lineage["datasets"]))
        for path in sorted(folder.iterdir()):
            if path.name not in ("submission.csv", "submission_listed.csv", "missed.csv"):
                log.file(path, "evaluation")


def _numbers(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}/{key}")
        elif value is not None:
            yield f"{prefix}/{key}", value


def evaluated_runs() -> list[dict[str, Any]]:
    with registry("runs") as client:
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        runs = client.search_runs(experiments, "metrics.`test/scans` > 0", order_by=["start_time"])
    return [
        {"source": f"run {run.info.run_id[:8]}"}
        | {key: run.data.tags[key] for key in ("model", "protocol", "datasets")}
        | {key: run.data.metrics[f"test/{key}"] for key in ("scans", "nodules", "cpm", "ignored_on_excluded")}
        | {key: run.data.metrics[f"test/classification/{key}"] for key in ("accuracy", "sensitivity", "specificity")}
        for run in runs
    ]
