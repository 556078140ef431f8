"""Each function is one timed piece of work, in a process of its own. It returns seconds, and scores if it has any.

python contenders.py FUNCTION ARGUMENTS_AS_JSON RESULT_FILE
"""

import json
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice, repeat
from pathlib import Path

import lungfusion  # isort: skip  # first, for the environment that it sets
import numpy as np
import pandas as pd
import torch

from lungfusion.detection.detector import BATCH_SIZE as OUR_BATCH_SIZE
from lungfusion.detection.manifest import read_manifest
from lungfusion.locations import shipped_root
from lungfusion.networks.devices import pick_device
from lungfusion.networks.weights import build_network, with_weights
from lungfusion.scans.sampler import network_input
from lungfusion.scans.views import build_views
from lungfusion.tables import XYZ

DEVICE = pick_device()
GPU = DEVICE.type == "cuda"
FULL_WIDTH = {"width": 32, "branch_widths": [64, 128, 128], "hidden": 256, "prefilter": False}
BATCH_SIZE, WARM_UP, STEPS = (128, 20, 100) if GPU else (32, 2, 6)


def timed(work: Callable[[], object]) -> dict:
    start = time.perf_counter()
    result = work()
    if GPU:
        torch.cuda.synchronize()
    return {"seconds": time.perf_counter() - start, "scores": None if result is None else np.ravel(result).tolist()}


def shipped(model: str, *, full_width: bool = False):
    """The shipped network, or one of the paper's width with seeded random weights."""
    package = shipped_root() / "bundles" / model
    manifest = read_manifest(package)
    torch.manual_seed(0)
    network = build_network(manifest.network | (FULL_WIDTH if full_width else {}))
    return with_weights(network, None if full_width else package / "models/model.pt"), manifest


def our_scoring(model: str, scan: str, candidates: str) -> dict:
    points, loaded = pd.read_csv(candidates)[XYZ].to_numpy(), lungfusion.load_model(model)
    return timed(lambda: loaded.score(lungfusion.read_scan(scan), points))


def stock_scoring(model: str, scan: str, candidates: str, route: str, prefilter: bool = False) -> dict:
    import stock

    points, (network, manifest) = pd.read_csv(candidates)[XYZ].to_numpy(), shipped(model)
    network, to_views = stock.plain(network).to(DEVICE).eval(), getattr(stock, f"views_by_{route}")
    scoring = replace(manifest.scoring, prefilter=prefilter)

    def work():
        dataset = to_views(stock.load(Path(scan)), points, build_views(manifest.views))
        return manifest.operating_point.probability(stock.score(network, scoring, dataset, DEVICE))

    return timed(work)


def network_alone(model: str, scan: str, candidates: str, ours: bool, prefilter: bool) -> dict:
    """From the real candidates' views, already read and on the device, to their scores."""
    import stock

    loaded, points = lungfusion.load_model(model), pd.read_csv(candidates)[XYZ].to_numpy()
    volume, views = lungfusion.read_scan(scan), loaded.views
    parts = np.array_split(points, -(-len(points) // OUR_BATCH_SIZE[DEVICE.type]))
    batches = [network_input(volume, part, views, DEVICE) for part in parts]
    loaded = loaded if prefilter else loaded.without_prefilter()
    manifest = loaded.manifest
    network = stock.plain(shipped(model)[0]).to(DEVICE).eval()

    @torch.inference_mode()
    def run(image):
        if ours:
            return loaded.decide(image)[:, -1]
        parts = image.split(stock.BATCH_SIZE)
        return torch.cat([manifest.scoring.decisions(part, network.prefilter, network, 1) for part in parts])[
            :, 0
        ].cpu()

    run(batches[0])
    return timed(lambda: manifest.operating_point.probability(np.concatenate(list(map(run, batches)))))


def loaded_to_findings(model: str, scan: str) -> dict:
    loaded, volume = lungfusion.load_model(model), lungfusion.read_scan(scan)
    loaded.detect(volume)
    return timed(lambda: loaded.detect(volume) and None)


def steps(scan: str) -> dict:
    """Seconds for each step from a path to its reports, in a process that has done one scan."""
    from lungfusion.candidates.finder import find_candidates
    from lungfusion.candidates.lungs import find_lungs
    from lungfusion.reports.files import render_reports

    loaded, seconds = lungfusion.load_model(), {}

    def step(name: str, function: Callable, *arguments: object):
        start = time.perf_counter()
        result = function(*arguments)
        seconds[name] = time.perf_counter() - start
        return result

    for _ in range(2):
        volume = step("read", lungfusion.read_scan, scan)
        lungs = step("lungs", find_lungs, volume)
        step("finder", find_candidates, volume, lungs)
        reading = step("masses, scores and outlines", loaded.detect, volume)
        seconds["masses, scores and outlines"] -= seconds["lungs"] + seconds["finder"]
        step("reports", render_reports, reading)
    return {"steps": seconds}


def our_training(model: str, full_width: bool, store: str, split: str) -> dict:
    """The bundle's own trainer. The optimiser, the slices and the missing prefilter equal the baseline's."""
    from ignite.engine import Events

    from lungfusion.training.bundles import build

    settings = {"dataset_dir": store, "split_file": split, "optimizer": "adamw", "slices_per_step": 6}
    settings |= {"epochs": 1, "steps_per_epoch": WARM_UP + STEPS, "batch_size": BATCH_SIZE, "compile_on_gpu": True}
    settings |= {"network_def::prefilter": False} if model == "msh_cnn" else {}
    settings |= {f"network_def::{key}": value for key, value in FULL_WIDTH.items() if full_width}
    (trainer,) = build(shipped_root() / "bundles" / model, ["train"], settings, "train::trainer")
    moments = []

    @trainer.on(Events.ITERATION_COMPLETED(once=[WARM_UP, WARM_UP + STEPS]))
    def note_time():
        trainer.state.output["loss"].item()
        moments.append(time.perf_counter())

    whole = timed(trainer.run)["seconds"]
    seconds = moments[1] - moments[0]
    return {"seconds": seconds, "samples": STEPS * BATCH_SIZE, "start_up": whole - seconds}


def stock_training(model: str, full_width: bool, scan: str, candidates: str, resident: bool) -> dict:
    """With `resident`, there is no data path: one batch lies on the device, and autocast is on."""
    import stock

    network, manifest = shipped(model, full_width=full_width)
    network, views = stock.plain(network).to(DEVICE).train(), build_views(manifest.views)
    trained = getattr(network, "slice_level", network)
    optimizer = torch.optim.AdamW(trained.parameters())
    torch.backends.cudnn.benchmark = True
    if resident:
        image = torch.rand(BATCH_SIZE, *views.offsets.shape[:-1], device=DEVICE)
        batches = repeat({"image": image, "label": torch.ones(BATCH_SIZE, 1, device=DEVICE)})
    else:
        points = pd.read_csv(candidates)[XYZ].to_numpy()[:256]
        batches = iter(stock.training_loader(stock.load(Path(scan)), points, views, BATCH_SIZE, DEVICE))

    def train(some: Iterable[dict]) -> None:
        for batch in some:
            optimizer.zero_grad()
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=resident):
                logits = trained(batch["image"].as_subclass(torch.Tensor).to(DEVICE))
            labels = batch["label"].to(DEVICE).expand_as(logits)
            torch.nn.functional.binary_cross_entropy_with_logits(logits.float(), labels).backward()
            optimizer.step()

    train(islice(batches, WARM_UP))
    return timed(lambda: train(islice(batches, STEPS))) | {"samples": STEPS * BATCH_SIZE}


if __name__ == "__main__":
    outcome = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    Path(sys.argv[3]).write_text(json.dumps(outcome | {"gpu_bytes": torch.cuda.max_memory_allocated() if GPU else 0}))
