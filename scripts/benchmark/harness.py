"""Run each timed piece of work in a process of its own, and print the rows of the table."""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

TOLERANCE = 0.02
HEADER = "| Work | lungfusion | Stock MONAI, or as named | Ratio | Largest score difference |\n|---|---|---|---|---|"
# A child's peak starts at its parent's size, so a small process stands between.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
# `python -c CONTEND FOLDER MODULE.FUNCTION ARGUMENTS RESULT`. lungfusion comes first, for the environment that it sets.
CONTEND = """
import importlib, json, pathlib, sys, lungfusion, torch
sys.path.insert(0, sys.argv[1])
module, function = sys.argv[2].split(".")
result = getattr(importlib.import_module(module), function)(**json.loads(sys.argv[3]))
gpu_bytes = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0
pathlib.Path(sys.argv[4]).write_text(json.dumps(result | {"gpu_bytes": gpu_bytes}))
"""
rows: list[dict] = []
disagreements: list[str] = []


def process(*command: object) -> dict:
    start = time.perf_counter()
    python = [sys.executable, "-W", "ignore", *map(str, command)]
    result = subprocess.run([sys.executable, "-S", "-c", PEAK_MEMORY, *python], stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(f"failed: {command[-3:]}")
    return {"wall": time.perf_counter() - start, "memory": int(result.stdout) * 1024}


def contend(function: str, **arguments: object) -> dict:
    """`function` is one of `contenders`, or is named with its module."""
    function = function if "." in function else f"contenders.{function}"
    with NamedTemporaryFile() as result:
        cost = process("-c", CONTEND, Path(__file__).resolve().parent, function, json.dumps(arguments), result.name)
        return cost | json.loads(Path(result.name).read_text())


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
    sides = {"lungfusion": ours, "stock": stock or {}}
    figures = {side: {name: each[name] for name in each if name != "scores"} for side, each in sides.items()}
    rows.append({"work": work, **figures, "ratio": stock and stock[key] / ours[key], "score_difference": gap})
    if must_agree and gap is not None and not gap <= TOLERANCE:
        disagreements.append(work)
