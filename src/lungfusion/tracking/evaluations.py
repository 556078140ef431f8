"""Test results in MLflow: the pipeline's on the run that trained the model, and a site's as runs of their own."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lungfusion.tracking.registry import registry
from lungfusion.tracking.runs import RunLog

STAGE_TAGS = ("model", "protocol", "datasets")
STAGE_METRICS = {
    **{key: f"test/{key}" for key in ("scans", "nodules", "cpm", "ignored_on_excluded")},
    **{key: f"test/classification/{key}" for key in ("accuracy", "sensitivity", "specificity")},
}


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


def log_assessment(metrics: Mapping[str, Any], data: str, files: Iterable[Path], page: str) -> None:
    """One model's figures from `lungfusion evaluate`. `data` is a digest, the same for the same scans and labels."""
    name, tags = f"evaluate {metrics['model']}", {"package": metrics["model"], "data": data[:16]}
    with TemporaryDirectory(prefix="lungfusion-") as folder, RunLog(name, tags) as log:
        log.metrics(dict(_numbers(metrics, "evaluation")))
        Path(folder, "report.html").write_text(page, encoding="utf-8")
        for path in (*files, Path(folder, "report.html")):
            log.file(path)


def _numbers(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}/{key}")
        elif isinstance(value, Real):
            yield f"{prefix}/{key}", float(value)


def evaluated_runs() -> list[dict[str, Any]]:
    """Those of the evaluate stage. A shared server also has other teams' runs, which may use some of its names."""
    with registry("runs") as client:
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        runs = client.search_runs(experiments, "metrics.`test/scans` > 0", order_by=["start_time"])
    return [
        {"source": f"run {run.info.run_id[:8]}"}
        | {key: run.data.tags[key] for key in STAGE_TAGS}
        | {key: run.data.metrics[metric] for key, metric in STAGE_METRICS.items()}
        for run in runs
        if run.data.tags.keys() >= set(STAGE_TAGS) and run.data.metrics.keys() >= set(STAGE_METRICS.values())
    ]
