"""Each function is one timed piece of scoring. It returns seconds, and scores if it has any."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import lungfusion
from lungfusion.detection.detector import BATCH_SIZE as OUR_BATCH_SIZE
from lungfusion.detection.manifest import read_manifest
from lungfusion.locations import shipped_root
from lungfusion.networks.devices import pick_device
from lungfusion.networks.weights import build_network, with_weights
from lungfusion.scans.decoder import start_decoder
from lungfusion.scans.sampler import network_input
from lungfusion.scans.views import build_views
from lungfusion.tables import XYZ

DEVICE = pick_device()
GPU = DEVICE.type == "cuda"


def timed(work: Callable[[], object]) -> dict:
    start = time.perf_counter()
    result = work()
    if GPU:
        torch.cuda.synchronize()
    return {"seconds": time.perf_counter() - start, "scores": None if result is None else np.ravel(result).tolist()}


def shipped(model: str):
    package = shipped_root() / "bundles" / model
    manifest = read_manifest(package)
    return with_weights(build_network(manifest.network), package / "models/model.pt"), manifest


def our_scoring(model: str, scan: str, candidates: str) -> dict:
    start_decoder()  # neither side's imports are timed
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


def steps(model: str, scan: str) -> dict:
    """Seconds for each step from a path to its reports, in a process that has done one scan."""
    from lungfusion.candidates.finder import find_candidates
    from lungfusion.candidates.lungs import find_lungs
    from lungfusion.reports.files import render_reports

    loaded, seconds = lungfusion.load_model(model), {}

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
