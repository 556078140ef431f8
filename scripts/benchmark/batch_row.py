"""A batch of raw DICOM scans to all outputs, against a checkout of an earlier commit."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from harness import report

from lungfusion.locations import PACKAGE
from lungfusion.scans.reader import read_scan

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from dicom_files import SERIES, slices_of, write
from processes import use_of


def batch_row(scans: list[Path], models: list[str], earlier: Path) -> None:
    """Each side runs its own shipped weights. Volume files are first written as uncompressed DICOM."""
    folders = [
        path if path.is_dir() else write(slices_of(read_scan(path), f"{SERIES}{number}"), Path(f"dicom{number}"))
        for number, path in enumerate(scans)
    ]
    for model in models:
        ours, theirs = (
            _predict(source, [*folders, "-m", model, "-o", f"{model}-{side}"])
            for side, source in (("ours", PACKAGE.parent), ("earlier", earlier / "src"))
        )
        report(f"{model}: {len(folders)} DICOM scans to all outputs, against `{earlier.name}`", ours, theirs)


def _predict(source: Path, arguments: list[object]) -> dict:
    """Its memory is the peak of all its processes together, since a decoder works beside the search."""
    command = [sys.executable, "-W", "ignore", "-m", "lungfusion", "predict", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(source)}
    subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)  # as an installation is
    start, memory = time.perf_counter(), 0
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                memory = max(memory, use_of(run)[0])
            time.sleep(0.05)
    if run.returncode:
        sys.exit(f"failed: predict from {source}")
    return {"seconds": time.perf_counter() - start, "memory": memory}
