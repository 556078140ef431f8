"""Measure the finder on real nodules planted in other patients' lungs.

    python scripts/check_finder.py STORE

STORE comes from the `shipped` recipe. Nodules and lungs are of the patients that fit_finder.py leaves out.
"""

import sys

import numpy as np
from planting import halves, plant

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import find_lungs
from lungfusion.candidates.matching import hits
from lungfusion.tables import XYZ

PER_SCAN = 20


def main(folder: str) -> None:
    store, rng = halves(folder)[1], np.random.default_rng(0)
    hosts = store.volumes.index[store.volumes.kind == "scan"]
    for kind, name in (("crop", "cubes"), ("donor", "slabs")):
        nodules, reached = store.of_kind(store.nodules, kind), []
        for number, start in enumerate(range(0, len(nodules), PER_SCAN)):
            donors = nodules.iloc[start : start + PER_SCAN]
            scan, planted = plant(store, hosts[number % len(hosts)], donors, rng)
            reached += list(hits(find_candidates(scan, find_lungs(scan))[XYZ].to_numpy(), planted).any(axis=0))
        print(f"{name}: reached {sum(reached)} of {len(reached)} ({np.mean(reached):.1%})")


if __name__ == "__main__":
    main(sys.argv[1])
