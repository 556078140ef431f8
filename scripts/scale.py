"""Show how time and memory grow, on copies of real scans laid out as LUNA16, with 7,550 candidates a scan.

    python scripts/scale.py SCAN... --counts 10 100

It needs twice the copies' size on disk. Memory is the peak that processes own, without the page cache.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from lungfusion.files import read_yaml
from lungfusion.pipeline.project import init_project
from lungfusion.scans.reader import read_scan
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ

CANDIDATES_PER_SCAN = 7550
PREDICTED_PER_SCAN = 20
TRAINING = {"epochs": 1, "steps_per_epoch": 30, "val_negatives": 200}


def lay_out(scans: list, count: int) -> None:
    rng, tables = np.random.default_rng(0), []
    Path("data/subset0").mkdir(parents=True)
    for number in range(count):
        scan = scans[number % len(scans)]
        scan.hu[0, 0, 0] = number  # identical scans would be refused
        write_volume_file(Path(f"data/subset0/scan{number}.mhd"), scan)
        points = scan.voxel_to_world(rng.uniform(0.2, 0.8, (CANDIDATES_PER_SCAN, 3)) * scan.size)
        table = pd.DataFrame(points, columns=XYZ).assign(seriesuid=f"scan{number}", diameter_mm=6.0)
        tables.append(table.assign(**{"class": (table.index < 2).astype(int)}, probability=rng.random(len(table))))
    table = pd.concat(tables)
    table.to_csv("data/candidates_V2.csv", index=False)
    table[table["class"] == 1].to_csv("data/annotations.csv", index=False)
    table.groupby("seriesuid").head(PREDICTED_PER_SCAN).to_csv("few.csv", index=False)
    table.seriesuid.drop_duplicates().to_csv("list.csv", index=False)
    sources = read_yaml(Path("configs/recipes/luna16.yaml"))["sources"]
    Path("params.yaml").write_text(f"recipe: own\ndata: data\nsources: {sources}\nmsh_cnn: {TRAINING}\n")


def measure(*arguments: str) -> str:
    start, peak = time.perf_counter(), 0
    child = psutil.Popen([sys.executable, "-m", "lungfusion", *arguments], stdout=subprocess.DEVNULL)
    while child.poll() is None:
        with suppress(psutil.Error):
            used = [each.memory_info() for each in (child, *child.children(recursive=True))]
            peak = max(peak, sum(each.rss - each.shared for each in used))
        time.sleep(0.1)
    if child.returncode:
        sys.exit(f"failed: {arguments}")
    return f"{time.perf_counter() - start:.1f} s, {peak / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs="+")
    parser.add_argument("--counts", nargs="+", type=int, default=[10, 100])
    arguments = parser.parse_args()
    scans = [read_scan(path) for path in arguments.scans]
    print("| Scans | Candidates | Store | prepare | train, 30 steps | froc | predict |\n|---|---|---|---|---|---|---|")
    for count in arguments.counts:
        with TemporaryDirectory() as folder:
            init_project(Path(folder))
            os.chdir(folder)
            lay_out(scans, count)
            measure("stage", "configure")
            prepare = measure("stage", "prepare", "data")
            measure("stage", "split")
            train = measure("stage", "train", "msh_cnn")
            tables = ("data/candidates_V2.csv", "--annotations", "data/annotations.csv", "--seriesuids", "list.csv")
            froc = measure("froc", *tables, "-o", "out")
            predict = measure("predict", "data/subset0", "--candidates", "few.csv", "-o", "out")
            size = sum(path.stat().st_size for path in Path("outputs/store").rglob("*.npy"))
            cells = (
                str(count),
                f"{count * CANDIDATES_PER_SCAN:,}",
                f"{size / 1e9:.1f} GB",
                prepare,
                train,
                froc,
                predict,
            )
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
