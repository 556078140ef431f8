"""Time lungfusion and stock MONAI side by side, on the same weights and inputs, on the GPU if there is one.

python scripts/benchmark THICK_SLICE_SCAN THIN_SLICE_SCAN [--only scoring,network,training,process]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import find_lungs
from lungfusion.datasets.prepare import prepare
from lungfusion.datasets.settings import Source
from lungfusion.datasets.splits import SPLIT_FORMAT
from lungfusion.datasets.store import open_store
from lungfusion.files import write_json
from lungfusion.locations import MODELS
from lungfusion.networks.devices import device_name, has_fast_bfloat16, pick_device
from lungfusion.scans.reader import read_scan
from lungfusion.scans.volume_files import write_volume_file

CANDIDATES = 850
TOLERANCE = 0.02
CONTENDERS = Path(__file__).resolve().with_name("contenders.py")
# A child's peak starts at its parent's size, so a small process stands between.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
NETWORKS = [("msh_cnn", False), ("msh_cnn", True), ("mfmpf", False)]
disagreements: list[str] = []


def process(*command: object) -> dict:
    start = time.perf_counter()
    python = [sys.executable, "-W", "ignore", *map(str, command)]
    result = subprocess.run([sys.executable, "-S", "-c", PEAK_MEMORY, *python], stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(f"failed: {command}")
    return {"wall": time.perf_counter() - start, "memory": int(result.stdout) * 1024}


def contend(function: str, **arguments: object) -> dict:
    return process(CONTENDERS, function, json.dumps(arguments), "result.json") | json.loads(
        Path("result.json").read_text()
    )


def report(work: str, ours: dict, stock: dict | None = None, *, key: str = "seconds", must_agree: bool = True) -> None:
    def cell(result: dict) -> str:
        amount = f"{result['samples'] / result[key]:.0f}/s" if "samples" in result else f"{result[key]:.2f} s"
        amount += (
            f" after {result['start_up']:.0f} s of start-up" if result.get("gpu_bytes") and "start_up" in result else ""
        )
        return f"{amount}, {result['memory'] / 1e9:.1f} GB" + (
            f" + {result['gpu_bytes'] / 1e9:.1f} GB GPU" if result.get("gpu_bytes") else ""
        )

    gap = np.abs(np.subtract(ours["scores"], stock["scores"])).max() if stock and ours.get("scores") else None
    cells = [cell(stock), f"{stock[key] / ours[key]:.1f}x"] if stock else ["", ""]
    print("|", " | ".join([work, cell(ours), *cells, "" if gap is None else f"{gap:.4f}"]), "|", flush=True)
    if must_agree and gap is not None and not gap <= TOLERANCE:
        disagreements.append(work)


def write_inputs(path: Path, number: int) -> tuple[str, dict]:
    scan = read_scan(path)
    table = find_candidates(scan, find_lungs(scan), CANDIDATES).assign(seriesuid=scan.seriesuid)
    table.to_csv(f"candidates{number}.csv")
    if number == 0:
        Path("raw").mkdir()
        write_volume_file(Path("raw/scan.mha"), scan)
        table = table.assign(seriesuid="scan", **{"class": table.index % 2})
        table[:2].to_csv("raw/labels.csv")
        table[:256].to_csv("raw/candidates.csv")
    name = f"{scan.size[2]} slices of {scan.spacing[2]:.3g} mm"
    return name, {"scan": str(path), "candidates": f"candidates{number}.csv"}


def scoring(scans: dict[str, dict]) -> None:
    for model in MODELS:
        for name, inputs in scans.items():
            ours, tutorial = (
                contend("our_scoring", model=model, **inputs),
                contend("stock_scoring", model=model, **inputs, route="spacing"),
            )
            work = f"{model}, {name}: read and score {len(ours['scores'])}"
            # Spacing interpolates twice and rounds each centre to a voxel, so that route's scores are other ones.
            report(f"{work}, against `Spacing`", ours, tutorial, must_agree=False)
            for prefilter, label in ((False, ""), (True, " with our prefilter")):
                expert = contend("stock_scoring", model=model, **inputs, route="resample", prefilter=prefilter)
                report(f"{work}, against `Resample`{label}", ours, expert)
            options = ("--candidates", inputs["candidates"], "-m", model, "-o", "out")
            whole = process("-m", "lungfusion", "predict", inputs["scan"], *options)
            whole["scores"] = pd.read_csv("out/scores.csv").probability.tolist()
            report(f"{work}, whole process, against `Spacing`", whole, tutorial, key="wall", must_agree=False)


def network(scans: dict[str, dict]) -> None:
    inputs = next(iter(scans.values()))
    for model in MODELS:
        stock = contend("network_alone", model=model, **inputs, ours=False, prefilter=False)
        for prefilter, label in ((True, ""), (False, ", without the prefilter")):
            ours = contend("network_alone", model=model, **inputs, ours=True, prefilter=prefilter)
            report(f"{model}: the network alone on {len(ours['scores'])}{label}", ours, stock)


def training(scans: dict[str, dict]) -> None:
    prepare(Path("raw"), [Source(kind="points", candidates="candidates.csv")], Path("store"), workers=1)
    parts = {"train": ["scan"], "fusion": [], "validation": [], "test": []}
    write_json(
        Path("split.json"), {"format_version": SPLIT_FORMAT, "store": open_store("store").digest, "folds": {"0": parts}}
    )
    inputs = next(iter(scans.values()))
    for model, full_width in NETWORKS:
        ours = contend("our_training", model=model, full_width=full_width, store="store", split="split.json")
        for resident in (False, True) if pick_device().type == "cuda" else (False,):
            stock = contend("stock_training", model=model, full_width=full_width, **inputs, resident=resident)
            report(
                f"{model}{' at width 32' * full_width}: training{', against AMP on resident data' * resident}",
                ours,
                stock,
            )


def whole_process(scans: dict[str, dict]) -> None:
    for model in MODELS:
        for name, inputs in scans.items():
            command = ("-m", "lungfusion", "predict", inputs["scan"], "-m", model, "-o", "out")
            report(f"{model}, {name}: raw scan to report, whole process", process(*command), key="wall")
        report(
            f"{model}, {name}: decoded volume to findings",
            contend("loaded_to_findings", model=model, scan=inputs["scan"]),
        )
    for name, inputs in scans.items():
        seconds = contend("steps", scan=inputs["scan"])["steps"]
        print(
            f"| {name}, step by step |", ", ".join(f"{step} {each:.2f} s" for step, each in seconds.items()), "| | | |"
        )
    report("`lungfusion --help`", process("-m", "lungfusion", "--help"), key="wall")


def main() -> None:
    groups = {"scoring": scoring, "network": network, "training": training, "process": whole_process}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", default=",".join(groups))
    arguments, device = parser.parse_args(), pick_device()
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        scans = dict(write_inputs(path, number) for number, path in enumerate(arguments.scans))
        print(f"{device_name(device)}; bfloat16: {has_fast_bfloat16(device)}\n")
        print("| Work | lungfusion | Stock MONAI | Ratio | Largest score difference |\n|---|---|---|---|---|")
        for name in arguments.only.split(","):
            groups[name](scans)
    if disagreements:
        sys.exit(f"the scores differ by more than {TOLERANCE} in: {'; '.join(disagreements)}")


if __name__ == "__main__":
    main()
