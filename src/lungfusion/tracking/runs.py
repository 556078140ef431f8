"""An MLflow run that outlives its server."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.system_metrics.metrics.cpu_monitor import CPUMonitor
from mlflow.system_metrics.metrics.disk_monitor import DiskMonitor
from mlflow.system_metrics.metrics.gpu_monitor import GPUMonitor

from lungfusion.errors import InputError
from lungfusion.tracking.connection import connect, embedded_uri, experiment_id, storage_fault, tracking_uri
from lungfusion.tracking.lineage import WEIGHTS_TAG

Action = Callable[[MlflowClient, str], object]
SECONDS_BETWEEN_SYSTEM_SAMPLES = 2


class RunLog:
    """Logs to one run. If the server fails, all that was logged so far is replayed into the embedded store.

    Given `weights`, it adds to the run that trained those weights, where there is one.
    """

    def __init__(self, name: str, tags: Mapping[str, Any], *, weights: str | None = None, gpu: bool = False) -> None:
        self._system = SystemMetrics(gpu=gpu)
        self.run_id = ""
        self._name, self._tags, self._weights = name, {key: str(value) for key, value in tags.items()}, weights
        self._uri = tracking_uri()
        self._actions: list[Action] = []

    def __enter__(self) -> Self:
        self._send(lambda client, run: None)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if kind is None:
            self._send(lambda client, run: client.set_terminated(run))
        else:
            with suppress(MlflowException, OSError):
                self._client.set_terminated(self.run_id, "KILLED" if kind is KeyboardInterrupt else "FAILED")

    def parameters(self, values: Mapping[str, Any]) -> None:
        self._send(lambda client, run: client.log_batch(run, params=[Param(k, str(v)) for k, v in values.items()]))

    def metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        metrics = [Metric(key, float(value), int(time.time() * 1000), step) for key, value in values.items()]
        self._send(lambda client, run: client.log_batch(run, metrics=metrics))

    def tag(self, key: str, value: str) -> None:
        self._send(lambda client, run: client.set_tag(run, key, value))

    def file(self, path: Path, folder: str | None = None) -> None:
        self._send(lambda client, run: client.log_artifact(run, str(path), folder))

    def data(self, name: str, dvc_output: Mapping[str, Any]) -> None:
        """Record a DVC output as an input, and as a `.dvc` file from which `dvc pull` brings it back."""
        dataset = Dataset(name, dvc_output["md5"], "local", json.dumps({"uri": name}))
        self._send(lambda client, run: client.log_inputs(run, [DatasetInput(dataset, [])]))
        self._send(lambda client, run: client.log_text(run, json.dumps({"outs": [dvc_output]}), f"data/{name}.dvc"))

    def sample_system(self) -> None:
        self._system.sample()

    def take_system(self) -> dict[str, float]:
        return self._system.take()

    def supersede(self, run_id: str) -> None:
        """Close the interrupted run that this one resumes."""
        self.tag("resumes", run_id)
        with suppress(MlflowException):
            self._client.set_terminated(run_id, "KILLED")

    def _send(self, action: Action) -> None:
        self._actions.append(action)
        try:
            if not self.run_id:
                self._open()
            action(self._client, self.run_id)
        except Exception as error:
            fault = storage_fault(error)
            if not fault and not (self._uri.startswith("http") and isinstance(error, MlflowException | OSError)):
                raise
            if fault and self.run_id:  # the server itself is up
                with suppress(MlflowException):
                    self._client.set_terminated(self.run_id, "FAILED")
            if fault and self._uri == embedded_uri():
                raise InputError(fault) from error
            print(
                f"{fault or 'The tracking server failed'}; this run goes to {embedded_uri()} instead.", file=sys.stderr
            )
            self._uri = embedded_uri()
            self._open()
            for earlier in self._actions:
                earlier(self._client, self.run_id)

    def _open(self) -> None:
        self._client = client = connect(self._uri)
        if self._weights and (trained := training_run(client, self._weights)):
            self.run_id = trained
            return
        tags = dict(self._tags)
        # `mlflow run` has opened a run of its own, and each training becomes its child.
        if (parent := os.environ.get("MLFLOW_RUN_ID")) and self._uri == tracking_uri():
            experiment, tags["mlflow.parentRunId"] = client.get_run(parent).info.experiment_id, parent
        else:
            experiment = experiment_id(client)
        self.run_id = client.create_run(experiment, tags=tags, run_name=self._name).info.run_id


def training_run(client: MlflowClient, weights: str) -> str | None:
    """The latest run that produced the weights with this hash."""
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = client.search_runs(experiments, f"tags.{WEIGHTS_TAG} = '{weights}'", max_results=1)
    return runs[0].info.run_id if runs else None


class SystemMetrics:
    """MLflow's own monitors, read from inside the training loop, so that even a short run has them."""

    def __init__(self, *, gpu: bool) -> None:
        self._monitors: list[Any] = [CPUMonitor(), DiskMonitor()]
        if gpu:
            try:
                self._monitors.append(GPUMonitor())
            except ImportError, RuntimeError:
                print("No GPU metrics: install nvidia-ml-py and NVIDIA's driver library.", file=sys.stderr)
        self._sampled = 0.0

    def sample(self) -> None:
        if time.monotonic() - self._sampled > SECONDS_BETWEEN_SYSTEM_SAMPLES:
            self._sampled = time.monotonic()
            for monitor in self._monitors:
                monitor.collect_metrics()

    def take(self) -> dict[str, float]:
        """The means since the last call."""
        means: dict[str, float] = {}
        for monitor in self._monitors:
            means |= {f"system/{key}": value for key, value in monitor.aggregate_metrics().items()}
            monitor.clear_metrics()
        self._sampled = 0.0
        return means
