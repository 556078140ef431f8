"""What the labels say of a store's whole scans, and the groups that scans and lesions fall in."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from lungfusion.datasets.case import FINDING
from lungfusion.datasets.store import Store
from lungfusion.scans.lesion import LESION_TYPES, MASS_MM
from lungfusion.tables import XYZ

UNKNOWN = "unknown"
MASS = "mass"
SIZES = {"under 6 mm": 0, "6 to 10 mm": 6, "10 to 20 mm": 10, "20 to 30 mm": 20, MASS: np.nextafter(MASS_MM, np.inf)}
THICKNESSES = {"up to 1.5 mm": 0, "1.5 to 3 mm": 1.51, "over 3 mm": 3.01}
TYPES = pd.CategoricalDtype([*LESION_TYPES, UNKNOWN])


def labelled_scans(store: Store) -> pd.DataFrame:
    """By volume: the `seriesuid`, the `patient` as a number from 0, and the `maker`, `kernel` and `thickness`."""
    scans = store.volumes[store.volumes.kind == "scan"]
    said = scans.reindex(columns=["maker", "kernel", "thickness_mm"])
    spacing = pd.Series([np.linalg.norm(np.array(affine)[:3, 2]) for affine in scans.affine], scans.index, float)
    return scans[["seriesuid"]].assign(
        patient=pd.factorize(scans.patient_id)[0],
        **{name: said[name].astype(object).fillna("").replace("", UNKNOWN) for name in ("maker", "kernel")},
        thickness=_banded(said.thickness_mm.astype(float).fillna(spacing), THICKNESSES),
    )


def labelled_lesions(store: Store) -> pd.DataFrame:
    """The nodules and the outlined masses, with their `size` and `type`.

    `sized` says whether the diameter was measured. `outlined` is the row of `store.lesions`, or -1.
    """
    nodules, outlines = store.of_kind(store.nodules, "scan"), store.of_kind(store.lesions, "scan")
    nodules = nodules.assign(type=nodules.get("type", -1), sized=nodules.get("sized", nodules.diameter_mm > 0))
    nodules["outlined"] = _outline_rows(nodules, outlines)
    own = outlines.reindex(nodules.outlined).set_axis(nodules.index)
    from_outline = ~nodules.sized & (nodules.outlined >= 0)
    nodules.loc[from_outline, FINDING] = own.loc[from_outline, FINDING]
    nodules = nodules.assign(sized=nodules.sized | from_outline, type=nodules.type.where(nodules.type >= 0, own.type))

    masses = outlines[(outlines.diameter_mm > MASS_MM) & ~outlines.index.isin(nodules.outlined)]
    lesions = pd.concat([nodules, masses.assign(sized=True, outlined=masses.index)], ignore_index=True)
    lesions = lesions[["volume", *FINDING, "sized", "outlined", "type"]].astype({"volume": int, "sized": bool})
    return lesions.assign(
        size=size_group(lesions.diameter_mm.where(lesions.sized)),
        type=pd.Categorical(TYPES.categories[lesions.type.fillna(-1).astype(int)], dtype=TYPES),
    )


def size_group(diameters: pd.Series) -> pd.Series:
    return _banded(diameters, SIZES)


def _banded(values: pd.Series, starts: dict[str, float]) -> pd.Series:
    bands = pd.cut(values.astype(float), [*starts.values(), np.inf], right=False, labels=list(starts))
    return bands.cat.add_categories(UNKNOWN).fillna(UNKNOWN)


def _outline_rows(nodules: pd.DataFrame, outlines: pd.DataFrame) -> pd.Series:
    """Pair each nodule with the outline that is centred in it, the nearest pairs first."""
    rows, by_volume = pd.Series(-1, nodules.index), dict(list(outlines.groupby("volume")))
    for volume, here in nodules[nodules.volume.isin(list(by_volume))].groupby("volume"):
        drawn = by_volume[volume]
        distances = cdist(here[XYZ], drawn[XYZ])
        # A bare point may have been put anywhere in its lesion.
        reach = np.maximum(here[["diameter_mm"]].to_numpy(), np.outer(~here.sized, drawn.diameter_mm)) / 2
        distances[distances >= reach] = np.inf
        while np.isfinite(distances).any():
            nodule, outline = np.unravel_index(distances.argmin(), distances.shape)
            rows[here.index[nodule]] = drawn.index[outline]
            distances[nodule], distances[:, outline] = np.inf, np.inf
    return rows
