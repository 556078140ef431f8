"""Hold what the device computes against a plainer way to the same result. Each check says whether it `passed`."""

import time
import warnings
from pathlib import Path

import numpy as np
import torch
from ignite.engine import Events
from phantom_stores import upright_phantom
from trainers import DEVICE, GPU

from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import read_manifest
from lungfusion.locations import OUTLINER, shipped_root
from lungfusion.networks.weights import build_network, with_weights
from lungfusion.tables import XYZ
from lungfusion.tracking.connection import connect
from lungfusion.training.bundles import build

BUNDLES = shipped_root() / "bundles"
BRIEF = {"epochs": 3, "steps_per_epoch": 40 if GPU else 6, "batch_size": 32 if GPU else 8, "val_interval": 3}
SMALL = {"val_negatives": 100, "fusion_steps": 2, "val_steps": 2, "chest_voxels": 32, "mass_mm": [22, 70]}
STEPS = 12 if GPU else 3
SCORE_TOLERANCE = 0.02


def trains(model: str, data: dict) -> dict:
    """The bundle learns, and MLflow has the device's metrics."""
    settings = data | BRIEF | SMALL | {"output_dir": model} | ({"batch_size": 8} if model == OUTLINER else {})
    (session,) = build(BUNDLES / model, ["train"], settings, "session")
    session.run()
    client = connect()
    experiments = [each.experiment_id for each in client.search_experiments()]
    (run,) = client.search_runs(experiments, f"tags.model = '{model}'")
    losses = [point.value for point in client.get_metric_history(run.info.run_id, "loss")]
    system = {key: value for key, value in run.data.metrics.items() if ("system/gpu" if GPU else "system/cpu") in key}
    speed = run.data.metrics["samples_per_second"]
    return {"passed": losses[-1] < losses[0] and bool(system), "losses": losses, "samples_per_second": speed, **system}


def steps_agree(model: str, data: dict) -> dict:
    """Replayed steps on a resident store give the losses of plain ones on a streamed store, and never wait."""
    exact = {"epochs": 1, "steps_per_epoch": STEPS, "augment": False, "mixed_precision": False, "learning_rate": 0.001}
    exact |= {"network_def::dropout": 0.0} if model == "msh_cnn" else {}
    plain, _ = _steps(model, data | exact | {"cuda_graph": False, "resident_share": 0})
    replayed, _ = _steps(model, data | exact)
    _, syncs = _steps(model, data | {"epochs": 1, "steps_per_epoch": STEPS})
    gap = float(np.abs(replayed / plain - 1).max())
    return {"passed": gap < 0.05 and not syncs, "largest_change_of_loss": gap, "host_syncs": syncs}


def _steps(model: str, settings: dict) -> tuple[np.ndarray, int]:
    """Each step's loss, and how often the host waited for the GPU in the later half of them."""
    (trainer,), losses = build(BUNDLES / model, ["train"], settings, "train::trainer"), []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: losses.append(trainer.state.output["loss"].detach()))
    for step, mode in ((STEPS // 2, "warn"), (STEPS, "default")) if GPU else ():
        trainer.add_event_handler(
            Events.ITERATION_COMPLETED(once=step), lambda mode=mode: torch.cuda.set_sync_debug_mode(mode)
        )
    with warnings.catch_warnings(record=True, action="always") as caught:
        trainer.run()
    return torch.stack(losses).cpu().numpy(), sum("called a synchronizing" in str(each.message) for each in caught)


def scores_agree(model: str, scans: list[str]) -> dict:
    """The shipped weights give the scores and findings that PyTorch gives on the CPU, on every candidate."""
    package = BUNDLES / model
    network = with_weights(build_network(read_manifest(package).network), package / "models/model.pt")
    on_cpu, on_device = Detector.load(package, network, device="cpu"), Detector.load(package)
    gaps, counts, axes = [], [], [0.0]
    for scan in _read(scans):
        expected, found = on_cpu.detect(scan), on_device.detect(scan)
        points = expected.scores[XYZ].to_numpy(float)
        gaps.append(float(np.abs(on_cpu.score(scan, points) - on_device.score(scan, points)).max()))
        counts.append([len(expected.findings), len(found.findings)])
        axes += [
            abs(a - b)
            for a, b in zip(*(sorted(each.findings.long_axis_mm) for each in (expected, found)), strict=False)
        ]
    passed = max(gaps) <= SCORE_TOLERANCE and all(a == b for a, b in counts) and max(axes) <= 1
    return {"passed": passed, "largest_score_difference": max(gaps), "findings": counts, "long_axis_mm": max(axes)}


def volume_to_findings(model: str, scans: list[str]) -> dict:
    """The slowest scan's time, in a process that has read it before."""
    detector, seconds = Detector.load(BUNDLES / model), []
    for scan in _read(scans):
        for _ in range(3):
            start = time.perf_counter()
            detector.detect(scan)
        seconds.append(time.perf_counter() - start)
    return {"seconds": max(seconds), "each": seconds, "device": str(DEVICE)}


def _read(scans: list[str]) -> list:
    if not scans:
        return [upright_phantom(100, mass=True).scan]
    from lungfusion import read_scan

    return [read_scan(Path(path)) for path in scans]
