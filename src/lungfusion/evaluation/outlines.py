"""How well lesion_seg finds masses and outlines lesions, on patients that it never saw."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lungfusion.candidates.lungs import find_lungs
from lungfusion.candidates.matching import hits
from lungfusion.datasets.hosts import Host, load_host
from lungfusion.datasets.store import Store
from lungfusion.detection.outliner import Outliner
from lungfusion.errors import InputError
from lungfusion.evaluation import outline_trials as trials
from lungfusion.evaluation.outline_trials import Trial
from lungfusion.files import atomic
from lungfusion.scans.lesion import MASS_MM, SUBSOLID
from lungfusion.scans.resampling import covering, resample
from lungfusion.scans.scan import Scan

Figures = dict[str, Any]
MAX_HOSTS = 8
SIZE_TOLERANCE = 0.3
THICK_FROM_MM = 8.0
GALLERY_COLUMNS = 8


def evaluate_outlines(outliner: Outliner, store: Store, gallery: Path, *, masses: int = 12, seed: int = 0) -> Figures:
    """Groups of figures, each with its sample size as `count`. A figure of an empty sample is None.

    `store` is a test part. About `masses` of its lesions are enlarged and implanted in its scans.
    """
    random = np.random.RandomState(seed)
    scans = store.volumes.index[store.volumes.kind == "scan"]
    false_masses, real_masses = _search_scans(outliner, store, scans)
    rounds = max(masses // len(trials.MASS_PLACES), 1)
    hosts = [load_host(store, volume) for volume in scans[: min(MAX_HOSTS, rounds)]] if len(store.lesions) else []
    implanted = [
        trial
        for host in hosts
        for trial in trials.implanted_masses(
            outliner, store, host, len(trials.MASS_PLACES) * (rounds // len(hosts)), random
        )
    ]
    real = _real_nodules(outliner, store)
    donors = _implanted_nodules(outliner, store, hosts, random)
    from_rim = [
        Trial(
            "rim", each.scan, each.lesion, outliner.outline(each.scan, trials.rim_point(each.lesion, random), np.r_[4])
        )
        for each in real
    ]
    large = [each for each in real if each.lesion.diameter_mm >= THICK_FROM_MM]
    _plot_gallery([*implanted, *real_masses], real, gallery)
    return {
        "implanted_masses": _found(implanted),
        **{
            f"implanted_masses_{place}": _found([t for t in implanted if t.name == place])
            for place in trials.MASS_PLACES
        },
        "real_masses": _found(real_masses),
        "false_masses": {"count": len(false_masses), "per_scan": _mean(false_masses)},
        "real_nodules": _agreement(real),
        "real_nodules_from_rim": _agreement(from_rim),
        "implanted_nodules": _agreement(donors),
        "type": _typed(real),
        "type_subsolid": _typed([each for each in real if each.lesion.type in SUBSOLID]),
        "type_implanted": _typed(donors),
        "type_implanted_subsolid": _typed([each for each in donors if each.lesion.type in SUBSOLID]),
        "volume_change_trimmed": _changes(outliner, real, [trials.trimmed(each.scan, each.lesion) for each in real]),
        "volume_change_thick": _changes(outliner, large, [trials.thickened(each.scan) for each in large]),
    }


def _search_scans(outliner: Outliner, store: Store, volumes: Sequence[int]) -> tuple[list[int], list[Trial]]:
    """How many masses in each scan are on nothing that is known, and what met the known masses."""
    false, known = [], []
    for volume in volumes:
        scan = store.scan(volume)
        try:
            found = outliner.find_masses(scan, find_lungs(scan))
        except InputError:  # a scan that came with its own candidates need not show lungs
            continue
        centres = np.array([mass.centre for mass in found])
        on_known = [
            hits(centres, table[table.volume == volume]).any(axis=1) for table in (store.nodules, store.excluded)
        ]
        false.append(int((~np.any(on_known, axis=0)).sum()))
        rows = store.lesions.index[(store.lesions.volume == volume) & (store.lesions.diameter_mm > MASS_MM)]
        known += [trials.mass_trial("real", scan, store.lesion(row), found) for row in rows]
    return false, known


def _real_nodules(outliner: Outliner, store: Store) -> list[Trial]:
    """In their own surroundings, from their centre and without a hint of their size."""
    nodules, found = store.lesions[store.lesions.diameter_mm <= MASS_MM], []
    for row, volume in nodules.volume.drop(store.of_kind(nodules, "donor").index).items():
        lesion = store.lesion(row)
        scan = covering(store.scan(volume), lesion.mask, trials.SURROUNDINGS_MM)
        found.append(Trial("real", scan, lesion, outliner.outline(scan, lesion.centre)))
    return found


def _implanted_nodules(
    outliner: Outliner, store: Store, hosts: list[Host], random: np.random.RandomState
) -> list[Trial]:
    """The rated donors, which have no surroundings of their own."""
    donors = store.of_kind(store.lesions, "donor")
    rows = donors.index[(donors.type >= 0) & (donors.diameter_mm <= MASS_MM)] if hosts else []
    found = [trials.implanted_nodule(outliner, store, row, hosts[row % len(hosts)], random) for row in rows]
    return [trial for trial in found if trial]


def _found(masses: list[Trial]) -> Figures:
    once = [len(each.outlines) == 1 for each in masses]
    sized = [each.error_mm <= SIZE_TOLERANCE * each.lesion.diameter_mm for each in masses]
    return {
        "count": len(masses),
        "found": _mean([bool(each.outlines) for each in masses]),
        "found_once_and_sized": _mean(np.logical_and(once, sized)),
        "dice": _mean([each.dice for each in masses]),
    }


def _agreement(nodules: list[Trial]) -> Figures:
    errors = [each.error_mm for each in nodules]
    return {
        "count": len(nodules),
        "dice": _mean([each.dice for each in nodules]),
        "dice_below_half": _mean([each.dice < 0.5 for each in nodules]),
        "diameter_error_mm_median": _quantile(errors, 0.5),
        "diameter_error_mm_p90": _quantile(errors, 0.9),
    }


def _typed(nodules: list[Trial]) -> Figures:
    pairs = [(each.outlines[0].type, each.lesion.type) for each in nodules if each.lesion.type]
    return {
        "count": len(pairs),
        "right": _mean([said == rated for said, rated in pairs]),
        "right_as_subsolid_or_not": _mean([(said in SUBSOLID) == (rated in SUBSOLID) for said, rated in pairs]),
    }


def _changes(outliner: Outliner, nodules: list[Trial], altered: list[Scan]) -> Figures:
    changes = [
        abs(outliner.outline(scan, each.lesion.centre)[0].volume_mm3 / each.outlines[0].volume_mm3 - 1)
        for each, scan in zip(nodules, altered, strict=True)
    ]
    levels = {"median": 0.5, "p90": 0.9, "max": 1.0}
    return {"count": len(changes)} | {name: _quantile(changes, level) for name, level in levels.items()}


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def _quantile(values: list[float], level: float) -> float | None:
    return float(np.quantile(values, level)) if values else None


def _plot_gallery(masses: list[Trial], nodules: list[Trial], path: Path) -> None:
    """Two rows of masses and two of nodules, each spread evenly from the worst outline to the best."""
    figure = Figure(figsize=(1.7 * GALLERY_COLUMNS, 7.6), layout="constrained")
    figure.suptitle("From the worst to the best. Green is the reference, and red is lesion_seg.")
    panels = figure.subplots(4, GALLERY_COLUMNS).reshape(2, -1)
    for axes in panels.flat:
        axes.set_axis_off()
    for group, row in zip((masses, nodules), panels, strict=True):
        ranked = sorted(group, key=lambda each: each.dice)
        for axes, rank in zip(row, np.linspace(0, len(ranked) - 1, min(len(row), len(ranked))), strict=False):
            trial = ranked[round(rank)]
            view = covering(trial.scan, trial.lesion.mask, 4 + trial.lesion.diameter_mm / 3)
            drawn = [trial.lesion.mask, *(outline.mask for outline in trial.outlines)]
            masks = [resample(mask, view).values for mask in drawn]
            k = masks[0].sum(axis=(1, 2)).argmax()
            axes.imshow(view.hu[k], cmap="gray", vmin=-1000, vmax=400, aspect=view.spacing[1] / view.spacing[0])
            for number, mask in enumerate(masks):
                if mask[k].min() < 0.5 < mask[k].max():
                    axes.contour(mask[k], [0.5], colors="red" if number else "lime", linewidths=0.8)
            axes.set_title(f"{trial.name}, {trial.lesion.diameter_mm:.0f} mm\nDice {trial.dice:.2f}", size=8)
    with atomic(path) as partial:
        figure.savefig(partial, dpi=110)
