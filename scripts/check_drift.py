"""Measure how soon drift fires on thicker slices or more noise, and how often when nothing has changed.

    python scripts/check_drift.py FOLDER [SCAN...]

The shipped model reads each scan as it is, with its slices merged in pairs, and with noise added. Without SCANs it
reads phantoms. Its records are kept in FOLDER, and a second run only resamples them.
"""

import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

import lungfusion
from lungfusion.datasets.phantom import make_phantom
from lungfusion.findings.record import Record, read_records
from lungfusion.monitoring.drift import SERVER_WINDOW
from lungfusion.monitoring.fields import FIELDS
from lungfusion.monitoring.reference import Reference, known_values
from lungfusion.monitoring.shifts import find_shifts
from lungfusion.parallel import progress
from lungfusion.scans.scan import Scan
from lungfusion.tables import write_table

PHANTOMS = {"unchanged": range(150), "thicker": range(150, 200), "noisier": range(200, 250)}
ADDED_NOISE_HU = 25
CANDIDATES = 30  # of the usual 400, which halves the time
RESAMPLES, CHANGES = 1000, 100


def changed(scan: Scan, change: str, rng: np.random.Generator) -> Scan:
    if change == "noisier":
        return replace(scan, hu=np.rint(scan.hu + ADDED_NOISE_HU * rng.standard_normal(scan.hu.shape, "f")).astype("h"))
    if change == "thicker":
        affine, acquisition = scan.affine.copy(), replace(scan.acquisition, thickness_mm=2 * scan.thickness_mm)
        affine[:3, 3] += affine[:3, 2] / 2
        affine[:3, 2] *= 2
        return Scan((scan.hu[:-1:2] + scan.hu[1::2]) // 2, affine, acquisition=acquisition)
    return scan


def records(folder: Path, change: str, paths: list[str]) -> list[Record]:
    if not (table := folder / change / "scans.csv").exists():
        detector, rng, sources = lungfusion.load_model(), np.random.default_rng(0), paths or PHANTOMS[change]
        detector = detector.with_settings(scoring=replace(detector.manifest.scoring, candidates_per_scan=CANDIDATES))
        scans: Iterator[Scan] = (
            lungfusion.read_scan(each) if isinstance(each, str) else make_phantom(0, each)[0].upright()
            for each in sources
        )
        rows = [
            asdict(detector.detect(changed(scan, change, rng)).record("")) | {"seriesuid": place}
            for place, scan in enumerate(progress(scans, change, len(sources)))
        ]
        write_table(table, pd.DataFrame(rows))
    return read_records(table)


def fires(recent: list[Record], earlier: list[Record], series: int = 1) -> bool:
    reference = Reference.of(earlier, earlier[0])
    values = {name: list(known_values(recent, name, reference).values()) for name in FIELDS}
    return any(shift.moved for shift in find_shifts(values, reference.values, (series, 1)).values())


def main(folder: str, *paths: str) -> None:
    read = {change: records(Path(folder), change, list(paths)) for change in PHANTOMS}
    rng, window = np.random.default_rng(0), min(SERVER_WINDOW, len(read["unchanged"]) // 2)

    def draw(change: str, size: int) -> tuple[list[Record], list[Record], list[Record]]:
        """A reference, a window of other patients, and changed scans of patients who are not in the reference."""
        order = rng.permutation(len(read["unchanged"]))
        before = [read["unchanged"][place] for place in order]
        later = order[size:] if paths else rng.permutation(len(read[change]))
        return before[:size], before[size : size + window], [read[change][place] for place in later]

    for size in sorted({min(size, len(read["unchanged"]) - window) for size in (20, 50, 100)}):
        alarms = sum(fires(recent, before) for before, recent, _ in (draw("unchanged", size) for _ in range(RESAMPLES)))
        print(f"reference of {size}, window of {window}: {alarms} false alarms in {RESAMPLES}")
        drawn = (draw("unchanged", size) for _ in range(RESAMPLES))
        alarms = sum(fires(recent[: -(-window // 3)] * 3, before, 3) for before, recent, _ in drawn)
        print(f"  with three series of each study: {alarms}")
        for change in ("thicker", "noisier"):
            delays = []
            for before, recent, later in (draw(change, size) for _ in range(CHANGES)):
                fired = (new for new in range(1, window + 1) if fires(recent[new:] + later[:new], before))
                delays.append(next(fired, None))
            found = [delay for delay in delays if delay]
            after = f", after a median of {np.median(found):g} scans and at most {max(found)}" if found else ""
            print(f"  {change}: fired in {len(found)} of {CHANGES}{after}")


if __name__ == "__main__":
    main(*sys.argv[1:])
