"""Time lungfusion and stock MONAI side by side, on the same weights and inputs, on the GPU if there is one.

python scripts/benchmark THICK_SLICE_SCAN THIN_SLICE_SCAN [--only GROUP,...] [--model NAME] [--earlier CHECKOUT]
"""

import argparse
import os
import sys
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from batch_row import batch_row
from harness import HEADER, TOLERANCE, contend, disagreements, process, report
from training_rows import training_rows

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import find_lungs
from lungfusion.locations import MODELS
from lungfusion.networks.devices import device_name, has_fast_bfloat16, pick_device
from lungfusion.scans.reader import read_scan

CANDIDATES = 850
GROUPS = ("scoring", "network", "training", "process", "batch")
ROUTES = ("resample", "spacing")


def write_inputs(path: Path, number: int) -> tuple[str, dict]:
    scan = read_scan(path)
    table = find_candidates(scan, find_lungs(scan), CANDIDATES).assign(seriesuid=scan.seriesuid)
    table.to_csv(f"candidates{number}.csv")
    name = f"{scan.size[2]} slices of {scan.spacing[2]:.3g} mm"
    return name, {"scan": str(path), "candidates": f"candidates{number}.csv"}


def predict(scan: str, model: str, *options: str) -> dict:
    """The whole process, into a folder of its own, or it would find its work done."""
    with TemporaryDirectory() as folder:
        cost = process("-m", "lungfusion", "predict", scan, "-m", model, "-o", folder, *options)
        return cost | {"seconds": cost["wall"], "scores": pd.read_csv(Path(folder, "scores.csv")).probability.tolist()}


def scoring(scans: dict[str, dict], models: list[str]) -> None:
    for model, (name, inputs) in product(models, scans.items()):
        ours = contend("our_scoring", model=model, **inputs)
        work = f"{model}, {name}: read and score {len(ours['scores'])}"
        routes = {route: contend("stock_scoring", model=model, **inputs, route=route) for route in ROUTES}
        best = min(routes, key=lambda route: routes[route]["seconds"])
        for route, stock in routes.items():
            label = f"{work}, against `{route.title()}`{', the best stock route' * (route == best)}"
            # Spacing interpolates twice and rounds each centre to a voxel, so that route's scores are other ones.
            report(label, ours, stock, must_agree=route != "spacing")
        helped = contend("stock_scoring", model=model, **inputs, route="resample", prefilter=True)
        report(f"{work}, against `Resample` with our prefilter", ours, helped)
        whole = predict(inputs["scan"], model, "--candidates", inputs["candidates"])
        label = f"{work}, our whole process, against `Spacing` without its imports"
        report(label, whole, routes["spacing"], must_agree=False)


def network(scans: dict[str, dict], models: list[str]) -> None:
    inputs = next(iter(scans.values()))
    for model in models:
        stock = contend("network_alone", model=model, **inputs, ours=False, prefilter=False)
        for prefilter, label in ((True, ""), (False, ", without the prefilter")):
            ours = contend("network_alone", model=model, **inputs, ours=True, prefilter=prefilter)
            report(f"{model}: the network alone on {len(ours['scores'])}{label}", ours, stock)


def whole_process(scans: dict[str, dict], models: list[str]) -> None:
    for model, (name, inputs) in product(models, scans.items()):
        report(f"{model}, {name}: raw scan to all outputs, whole process", predict(inputs["scan"], model))
    name, inputs = next(iter(scans.items()))
    seconds = contend("steps", model=models[0], scan=inputs["scan"])["steps"]
    steps = ", ".join(f"{step} {each:.2f} s" for step, each in seconds.items())
    print(f"| {models[0]}, {name}: step by step | {steps} | | | |")
    report("`lungfusion --help`", process("-m", "lungfusion", "--help"), key="wall")


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs="+", type=path, help="scans that the weights never saw")
    parser.add_argument("--only", default=",".join(GROUPS), help=f"some of {','.join(GROUPS)}")
    parser.add_argument("--model", choices=MODELS, help="one model, but for the training rows")
    parser.add_argument("--earlier", type=path, help="a checkout of an earlier commit, for the batch's row")
    parser.add_argument("--batch", nargs="+", type=path, default=[], help="further scans for that row")
    arguments, device = parser.parse_args(), pick_device()
    groups, models = arguments.only.split(","), [arguments.model] if arguments.model else list(MODELS)
    if not set(groups) <= set(GROUPS):
        parser.error(f"--only takes some of {','.join(GROUPS)}")
    if arguments.earlier and not (arguments.earlier / "src/lungfusion").is_dir():
        parser.error(f"{arguments.earlier} is no checkout of lungfusion")
    if arguments.only == "batch" and not arguments.earlier:
        parser.error("the batch's row needs --earlier")
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        print(f"{device_name(device)}; bfloat16: {has_fast_bfloat16(device)}\n")
        print(HEADER)
        scans = cache(lambda: dict(write_inputs(path, number) for number, path in enumerate(arguments.scans)))
        of_scans = {"scoring": scoring, "network": network, "process": whole_process}
        for group in groups:
            if group == "training":
                training_rows()
            elif group in of_scans:
                of_scans[group](scans(), models)
            elif arguments.earlier:
                batch_row(list(dict.fromkeys([*arguments.scans, *arguments.batch])), models, arguments.earlier)
    if disagreements:
        sys.exit(f"the scores differ by more than {TOLERANCE} in: {'; '.join(disagreements)}")


if __name__ == "__main__":
    main()
