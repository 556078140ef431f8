"""Run a bundle's trainer as a tracked, resumable training."""

import copy
import math
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock
from ignite.distributed import get_rank, get_world_size
from ignite.engine import Events
from monai.engines import SupervisedEvaluator, SupervisedTrainer

from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.files import atomic, hash_file, hash_values, read_json, write_json
from lungfusion.imports import hash_code, names_in
from lungfusion.locations import work_folder
from lungfusion.networks.devices import device_name, has_fast_bfloat16
from lungfusion.networks.network import Network
from lungfusion.networks.weights import describe_network
from lungfusion.tables import write_table
from lungfusion.tracking.lineage import (
    LINEAGE_FORMAT,
    UNKNOWN_PATIENTS,
    WEIGHTS_TAG,
    dvc_outputs,
    lineage_beside,
    source_state,
)
from lungfusion.tracking.patients import record_patients
from lungfusion.training.fine_tuning import freeze_batch_norm
from lungfusion.training.parameters import flat_parameters, running_config
from lungfusion.training.resume import Checkpoint, save_tensors

if TYPE_CHECKING:
    from lungfusion.tracking.runs import RunLog
    from lungfusion.training.batches import DrawnBatches
    from lungfusion.training.patches import DrawnPatches

RESULTS = ("history.csv", "model.pt", "lineage.json")  # the last marks a finished training


@dataclass(eq=False, kw_only=True)
class TrainingSession:
    """Trains, picks the best epoch on validation patients, and only then writes `RESULTS` to `output_dir`."""

    name: str
    network: Network
    trainer: SupervisedTrainer
    evaluator: SupervisedEvaluator | None
    """None where the validation patients cannot tell epochs apart. Then the last is kept."""
    val_interval: int
    patients: list[Store]
    """Every part that shapes the weights."""
    split_file: str
    fold: str | int
    output_dir: str
    initial_weights: str | None = None
    keep_batch_norm: bool = True
    """With `initial_weights`, keep their statistics."""
    fit_fusion: Callable[[Any, torch.device], dict[str, float]] | None = None
    config: dict[str, Any] = field(default_factory=running_config)

    def run(self, *, keep_work: bool = False) -> Path:
        """Returns the folder of resumable work. With `keep_work` it stays, and a rerun only copies from it."""
        self._batches: DrawnBatches | DrawnPatches = self.trainer.data_loader.dataset  # type: ignore[union-attr, assignment]
        self._device: torch.device = self.trainer.state.device
        if self.initial_weights and self.keep_batch_norm:
            freeze_batch_norm(self.network)
        inputs = self._inputs()
        parameters = flat_parameters(self.config) | inputs
        work = work_folder("train", hash_values(self.config, inputs, hash_code(names_in(self.config)))[:16])
        if get_rank() > 0:
            self._fit(work, None)
            return work
        work.mkdir(parents=True, exist_ok=True)
        with FileLock(work.with_suffix(".lock")):
            if not (work / RESULTS[-1]).exists() or get_world_size() > 1:
                self._train(work, parameters)
            Path(self.output_dir, RESULTS[-1]).unlink(missing_ok=True)
            for name in RESULTS:
                with atomic(Path(self.output_dir, name)) as partial:
                    shutil.copyfile(work / name, partial)
            if not keep_work:
                shutil.rmtree(work)
        return work

    def _inputs(self) -> dict[str, Any]:
        """All that shapes the weights besides the config and the code."""
        parent = [Path(self.initial_weights), lineage_beside(self.initial_weights)] if self.initial_weights else []
        hashes = [hash_file(path) if path.is_file() else None for path in parent] or [None, None]
        return {
            "processes": get_world_size(),
            "initial_weights": hashes[0],
            "initial_lineage": hashes[1],
            # With the voxels' hashes, or a small part's IDs could be guessed from its digest and the store's.
            "patients": [hash_values(part.digest, list(part.volumes.hash)) for part in self.patients],
        }

    def _train(self, work: Path, parameters: dict[str, Any]) -> None:
        lineage = self._lineage(parameters)
        with self._run_log(lineage) as log:
            checkpoint = self._fit(work, log)
            self.network.load_state_dict(checkpoint.best_network or checkpoint.network)
            torch.manual_seed(self._batches.seed)
            fusion_losses = self.fit_fusion(self.network, self._device) if self.fit_fusion else {}
            write_table(work / "history.csv", pd.DataFrame(checkpoint.history))
            save_tensors({key: value.cpu() for key, value in self.network.state_dict().items()}, work / "model.pt")
            lineage[WEIGHTS_TAG] = hash_file(work / "model.pt")
            lineage["epoch"] = checkpoint.best_epoch if checkpoint.best_network else len(checkpoint.history)
            if log:
                log.metrics(fusion_losses)
                log.tag(WEIGHTS_TAG, lineage[WEIGHTS_TAG])
        write_json(work / "lineage.json", lineage)

    @contextmanager
    def _run_log(self, lineage: dict[str, Any]) -> Iterator[RunLog | None]:
        if not find_spec("mlflow"):  # an exported bundle does not ask for it
            self._say("MLflow is not installed, so the curves go to history.csv alone")
            yield None
            return
        from lungfusion.tracking.runs import RunLog

        tags = {
            "model": self.name,
            "mlflow.source.git.commit": lineage["commit"],
            "dirty": lineage["dirty"],
            "data_hash": lineage["data_hash"],
            "split_hash": lineage["split_hash"],
            "device": device_name(self._device),
            "bfloat16_hardware": has_fast_bfloat16(self._device),
        }
        with RunLog(f"{self.name} fold {self.fold}", tags, gpu=self._device.type == "cuda") as log:
            log.parameters(lineage["parameters"])
            for name, output in lineage["dvc"].items():
                log.data(name, output)
            yield log

    def _lineage(self, parameters: dict[str, Any]) -> dict[str, Any]:
        datasets = {name for part in self.patients for name in part.volumes.dataset}
        parent: dict[str, Any] = {"seen": [], "datasets": []}
        if self.initial_weights:
            record = lineage_beside(self.initial_weights)
            parent = read_json(record) if record.is_file() else parent | {UNKNOWN_PATIENTS: True}
        data_hash, seen = read_json(Path(self.split_file))["store"], parent["seen"]
        for part in self.patients:
            seen = record_patients(part, earlier=seen, salt=data_hash)
        return {
            "format_version": LINEAGE_FORMAT,
            "model": self.name,
            **source_state(),
            "data_hash": data_hash,
            "split_hash": hash_file(Path(self.split_file)),
            "dvc": dvc_outputs(self._batches.store.folder, Path(self.split_file)),
            "datasets": sorted(datasets.union(parent["datasets"])),
            "own_datasets": sorted(datasets),
            "network": describe_network(self.network),
            "views": self._batches.describe_views(),
            "parameters": parameters,
            "seen": seen,
            UNKNOWN_PATIENTS: parent.get(UNKNOWN_PATIENTS, False),
        }

    def _fit(self, work: Path, log: RunLog | None) -> Checkpoint:
        trainer, state = self.trainer, self.trainer.state
        checkpoint = self._resume(work, log)
        losses: list[torch.Tensor] = []

        @trainer.on(Events.EPOCH_STARTED)
        def seed_dropout() -> None:
            torch.manual_seed(int(np.random.default_rng([self._batches.seed, get_rank(), state.epoch]).integers(2**31)))
            self._started = time.monotonic()

        @trainer.on(Events.ITERATION_COMPLETED)
        def keep_loss() -> None:
            losses.append(state.output["loss"].detach())
            if log:
                log.sample_system()

        @trainer.on(Events.EPOCH_COMPLETED)
        def finish_epoch() -> None:
            row = {"epoch": state.epoch, "loss": float(torch.stack(losses).mean())}
            speed = len(losses) * self._batches.batch_size * get_world_size() / (time.monotonic() - self._started)
            losses.clear()
            if not math.isfinite(row["loss"]):
                raise InputError(f"{self.name}: the loss is {row['loss']} in epoch {state.epoch}; lower learning_rate")
            row |= {"learning_rate": trainer.optimizer.param_groups[0]["lr"]} | self._validate(checkpoint)
            checkpoint.history.append(row)
            checkpoint.network, checkpoint.optimizer = self.network.state_dict(), trainer.optimizer.state_dict()
            if log:
                log.metrics(row | {"samples_per_second": speed} | log.take_system(), state.epoch)
            if get_rank() == 0:
                checkpoint.save(work)
                figures = ", ".join(f"{key} {row[key]:.4f}" for key in row if key.startswith(("loss", "val_")))
                self._say(f"epoch {state.epoch}/{state.max_epochs}, {figures}, {speed:.0f} samples/s")

        if state.epoch < state.max_epochs:
            trainer.run()
        return checkpoint

    def _resume(self, work: Path, log: RunLog | None) -> Checkpoint:
        checkpoint = Checkpoint.load(work)
        if checkpoint is None:
            checkpoint = Checkpoint(self.network.state_dict(), {}, self._batches.scores)
            # The parent is epoch 0, which a later one has to match.
            if self.initial_weights and (metrics := self._validate(checkpoint)):
                if log:
                    log.metrics(metrics, 0)
                if get_rank() == 0:
                    self._say("the parent has " + ", ".join(f"{key} {value:.4f}" for key, value in metrics.items()))
        else:
            self.network.load_state_dict(checkpoint.network)
            self.trainer.optimizer.load_state_dict(checkpoint.optimizer)
            self._batches.scores = checkpoint.negative_scores
            state = self.trainer.state
            state.epoch, state.iteration = len(checkpoint.history), len(checkpoint.history) * state.epoch_length
            if get_rank() == 0:
                self._say(f"resuming after epoch {state.epoch}")
            if log:
                log.supersede(checkpoint.run_id)
                for row in checkpoint.history:
                    log.metrics(row, int(row["epoch"]))
        checkpoint.run_id = log.run_id if log else ""
        return checkpoint

    def _validate(self, checkpoint: Checkpoint) -> dict[str, float]:
        state, evaluator = self.trainer.state, self.evaluator
        due = state.epoch % self.val_interval == 0 or state.epoch == state.max_epochs
        if not due or evaluator is None:
            return {}
        evaluator.run(state.epoch)
        metrics = dict(evaluator.state.metrics)
        if (key_metric := metrics[evaluator.state.key_metric_name]) >= checkpoint.best_metric:
            checkpoint.best_metric, checkpoint.best_network = key_metric, copy.deepcopy(self.network.state_dict())
            checkpoint.best_epoch = state.epoch
        return metrics

    def _say(self, message: str) -> None:
        print(f"{self.name} fold {self.fold}: {message}", file=sys.stderr, flush=True)
