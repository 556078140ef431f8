"""Time lungfusion and stock MONAI side by side, on the same weights and inputs, on the GPU if there is one.

python scripts/benchmark THICK_SLICE_SCAN THIN_SLICE_SCAN [--only scoring,network,training,process]
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from harness import HEADER, TOLERANCE, contend, disagreements, process, report
from training_rows import training_rows

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import find_lungs
from lungfusion.locations import MODELS
from lungfusion.networks.devices import device_name, has_fast_bfloat16, pick_device
from lungfusion.scans.reader import read_scan

CANDIDATES = 850


def write_inputs(path: Path, number: int) -> tuple[str, dict]:
    scan = read_scan(path)
    table = find_candidates(scan, find_lungs(scan), CANDIDATES).assign(seriesuid=scan.seriesuid)
    table.to_csv(f"candidates{number}.csv")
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
    groups = {"scoring": scoring, "network": network, "training": lambda _: training_rows(), "process": whole_process}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", default=",".join(groups))
    arguments, device = parser.parse_args(), pick_device()
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        scans = dict(write_inputs(path, number) for number, path in enumerate(arguments.scans))
        print(f"{device_name(device)}; bfloat16: {has_fast_bfloat16(device)}\n")
        print(HEADER)
        for name in arguments.only.split(","):
            groups[name](scans)
    if disagreements:
        sys.exit(f"the scores differ by more than {TOLERANCE} in: {'; '.join(disagreements)}")


if __name__ == "__main__":
    main()
