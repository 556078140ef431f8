"""Fit the perceptron that ranks the finder's blobs, and write it into the package.

    python scripts/fit_finder.py STORE

STORE comes from the `shipped` recipe. Only half of its patients are used, so that check_finder.py has the others.
"""

import json
import sys
from collections import OrderedDict
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from planting import halves, plant
from torch import Tensor, nn
from torch.nn.functional import softplus

from lungfusion.candidates.blobs import find_blobs
from lungfusion.candidates.finder import RANKER
from lungfusion.candidates.lungs import find_lungs
from lungfusion.candidates.matching import hits
from lungfusion.locations import usable_cores
from lungfusion.parallel import parallel_map

ROUNDS = ("donor", "donor", "donor", "crop") * 4
NODULES_PER_SCAN = 22
BLOBS_PER_NODULE = 12
NEGATIVES_PER_SCAN = 15_000
FADED_SHARE = 0.15
MAX_NOISE_HU = 80
HIDDEN = 24
STEPS = 4000
LEARNING_RATE = 0.02
NEGATIVE_WEIGHT = 8  # puts the loss's boundary near the last of a scan's candidates


def examples(folder: str, task: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """For one planted scan, the features of the most central blobs on each nodule, and of blobs on none."""
    (host, number), store, rng = task, halves(folder)[0], np.random.default_rng(task)
    nodules = store.of_kind(store.nodules, ROUNDS[number]).sample(NODULES_PER_SCAN, random_state=rng)
    faded = (nodules.diameter_mm > 6) & (rng.uniform(size=len(nodules)) < FADED_SHARE)
    scan, nodules = plant(store, host, nodules.assign(fade=np.where(faded, rng.uniform(0.3, 0.6), 1)), rng)
    lungs = find_lungs(scan)
    noise = rng.standard_normal(scan.hu.shape, np.float32) * np.float32(MAX_NOISE_HU * rng.uniform() ** 2)
    blobs = find_blobs(replace(scan, hu=scan.hu + noise.astype(np.int16)), lungs)

    bags = []
    for nodule, on_it in zip(nodules.itertuples(), hits(blobs.points, nodules).T, strict=True):
        distances = np.linalg.norm(blobs.points[on_it] - [nodule.coordX, nodule.coordY, nodule.coordZ], axis=1)
        if on_it.any():
            bags.append(blobs.features[on_it][np.resize(distances.argsort(), BLOBS_PER_NODULE)])
    marked = [nodules, *(table[table.volume == host] for table in (store.nodules, store.excluded))]
    near = np.any([hits(blobs.points, table, 2).any(axis=1) for table in marked], axis=0)
    return np.array(bags), rng.permutation(blobs.features[~near])[:NEGATIVES_PER_SCAN]


def fit(bags: Tensor, negatives: Tensor) -> nn.Sequential:
    """A nodule is found by its best blob, so only that one has to rank high."""
    torch.manual_seed(0)
    hidden, output = nn.Linear(negatives.shape[1], HIDDEN), nn.Linear(HIDDEN, 1)
    ranker = nn.Sequential(OrderedDict(hidden=hidden, rectify=nn.ReLU(), output=output))
    mean, deviation = negatives.mean(0), negatives.std(0)
    bags, negatives = (bags - mean) / deviation, (negatives - mean) / deviation
    optimizer = torch.optim.AdamW(ranker.parameters(), LEARNING_RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    for _ in range(STEPS):
        drawn = negatives[torch.randint(len(negatives), (8000,))]
        loss = softplus(-ranker(bags).amax(1)).mean() + NEGATIVE_WEIGHT * softplus(ranker(drawn)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        hidden.weight /= deviation
        hidden.bias -= hidden.weight @ mean
    return ranker


def main(folder: str) -> None:
    volumes = halves(folder)[0].volumes
    tasks = [(host, number) for host in volumes.index[volumes.kind == "scan"] for number in range(len(ROUNDS))]
    parts = zip(*parallel_map(partial(examples, folder), tasks, workers=usable_cores()), strict=True)
    ranker = fit(*(torch.from_numpy(np.concatenate(part)).float() for part in parts))
    weights = {name: values.double().round(decimals=5).tolist() for name, values in ranker.state_dict().items()}
    RANKER.write_text(json.dumps(weights) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
