"""Measure the finder and the diameters on real nodules planted in other patients' lungs.

    python scripts/check_finder.py STORE

STORE comes from the `shipped` recipe. Nodules and lungs are of the patients that fit_finder.py leaves out.
"""

import sys

import numpy as np
from planting import halves, plant

from lungfusion.candidates.finder import find_candidates
from lungfusion.candidates.lungs import find_lungs
from lungfusion.candidates.matching import hits
from lungfusion.findings.measurement import measure
from lungfusion.tables import XYZ

PER_SCAN = 20


def main(folder: str) -> None:
    store, rng = halves(folder)[1], np.random.default_rng(0)
    hosts = store.volumes.index[store.volumes.kind == "scan"]
    for kind, name in (("crop", "cubes"), ("donor", "slabs")):
        nodules, reached, errors = store.of_kind(store.nodules, kind), [], []
        for number, start in enumerate(range(0, len(nodules), PER_SCAN)):
            donors = nodules.iloc[start : start + PER_SCAN]
            scan, planted = plant(store, hosts[number % len(hosts)], donors, rng)
            reached += list(hits(find_candidates(scan, find_lungs(scan))[XYZ].to_numpy(), planted).any(axis=0))
            # A cube is measured as it is, and a slab where it was planted.
            for volume, *centre, diameter in (donors if kind == "crop" else planted)[
                ["volume", *XYZ, "diameter_mm"]
            ].values:
                outline = measure(store.scan(int(volume)) if kind == "crop" else scan, np.array(centre))
                errors.append(outline.diameter_mm - diameter)
        median, worst_tenth = np.percentile(np.abs(errors), [50, 90])
        print(
            f"{name}: reached {sum(reached)} of {len(reached)} ({np.mean(reached):.1%}); diameter error: "
            f"median {median:.2f} mm, 90th percentile {worst_tenth:.2f} mm, median bias {np.median(errors):+.2f} mm"
        )


if __name__ == "__main__":
    main(sys.argv[1])
