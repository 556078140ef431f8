"""The prepared store: a few tables, and one memory-mapped array for each volume."""

import sys
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lungfusion.datasets.case import FINDING, NODULE_DEFAULTS
from lungfusion.errors import InputError
from lungfusion.files import hash_values, read_versioned
from lungfusion.scans.lesion import LESION_TYPES, Lesion
from lungfusion.scans.scan import Acquisition, Array, Scan, Volume

STORE_FORMAT = 2  # format 1 has no lesions
TABLES = ("nodules", "excluded", "candidates", "sites", "lesions")
OPEN_FILES = 10_000  # each mapped array holds one; LUNA16 has 888 volumes, and the usual limit is 1,024
MIN_OUTLINED_PATIENTS = 10  # fewer leave a validation or test part with next to none


def _no_lesions() -> pd.DataFrame:
    return pd.DataFrame(columns=[*FINDING, "type", "volume"], dtype=float)


@dataclass(frozen=True, eq=False)
class Store:
    """Every table has a `volume` column, which is an index of `volumes`. The format is in docs/architecture.md."""

    folder: Path
    digest: str
    volumes: pd.DataFrame
    """`maker` and `kernel` are empty, and `thickness_mm` is NaN, where no DICOM header gave them."""
    nodules: pd.DataFrame
    """All that is to be found: a team's labelled masses too."""
    excluded: pd.DataFrame
    candidates: pd.DataFrame
    sites: pd.DataFrame
    lesions: pd.DataFrame = field(default_factory=_no_lesions)
    """The nodules and masses that have an outline."""
    skipped: tuple[str, ...] = ()
    """Why each input that `skip_unreadable` left out could not be read."""
    left_out: tuple[str, ...] = ()
    """The inputs that were not meant to be read, such as MIPs and copies, each with the reason."""

    @property
    def can_train_outlines(self) -> bool:
        """Whether enough patients have outlines, and there are lungs to insert their lesions in."""
        outlined = self.volumes.patient_id[self.volumes.index.isin(self.lesions.volume)]
        return bool(outlined.nunique() >= MIN_OUTLINED_PATIENTS and (self.volumes.kind == "scan").any())

    def select(self, patients: Collection[str]) -> Store:
        """The part that belongs to these patients. Rows keep their index."""
        volumes = self.volumes[self.volumes.patient_id.isin(list(patients))]
        tables = {name: table[table.volume.isin(volumes.index)] for name in TABLES for table in [getattr(self, name)]}
        return replace(self, volumes=volumes, digest=hash_values(self.digest, sorted(patients)), **tables)

    def has_scans(self) -> bool:
        return bool((self.volumes.kind == "scan").any())

    def listed_scans(self) -> set[int]:
        """The whole scans whose candidates came from a list."""
        scans = self.volumes[self.volumes.kind == "scan"]
        if "listed" in scans:
            return set(scans.index[scans.listed])
        # An older store does not say. The finder's candidates have a diameter, and their scans have sites.
        return set(scans.index) - set(self.candidates.volume[self.candidates.diameter_mm > 0]) - set(self.sites.volume)

    def of_kind(self, table: pd.DataFrame, kind: str) -> pd.DataFrame:
        return table[table.volume.isin(self.volumes.index[self.volumes.kind == kind])]

    def scan(self, volume: int) -> Scan:
        name, affine = self._files[volume]
        return Scan(_mapped(f"{self.folder}/volumes/{name}.npy"), affine, **self._headers[volume])

    def weights(self, volume: int) -> Volume:
        """A donor's blending weights."""
        name, affine = self._files[volume]
        return Volume(_mapped(f"{self.folder}/volumes/{name}.weights.npy"), affine)

    def lesion(self, row: int) -> Lesion:
        """The outline and type in this row of `lesions`."""
        volume, number, kind, *start = (int(self.lesions.at[row, key]) for key in ("volume", "number", "type", *"ijk"))
        mask = _mapped(f"{self.folder}/volumes/{self.volumes.masks[volume]}.mask{number}.npy")
        affine = self._files[volume][1].copy()
        affine[:3, 3] += affine[:3, :3] @ start
        return Lesion(Volume(np.array(mask), affine), LESION_TYPES[kind] if kind >= 0 else None)

    @cached_property
    def _files(self) -> dict[int, tuple[str, Array]]:
        return {row.Index: (row.hash, np.array(row.affine)) for row in self.volumes.itertuples()}

    @cached_property
    def _headers(self) -> dict[int, dict[str, Any]]:
        return {
            row.Index: {
                "seriesuid": row.seriesuid,
                "cautions": tuple(row.cautions),
                "acquisition": Acquisition(row.maker, row.kernel, row.thickness_mm if row.thickness_mm > 0 else None),
            }
            for row in self.volumes.itertuples()
        }


def _allow_open_files() -> int:
    """Raise the process's own limit towards `OPEN_FILES`, as far as the system lets it."""
    if sys.platform == "win32":  # it has no such limit
        return OPEN_FILES
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed


@lru_cache(_allow_open_files() // 2)
def _mapped(path: str) -> Array:
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise InputError(f"{path}: is missing or truncated; restore the store with `dvc checkout --force`") from error


def open_store(folder: str | Path) -> Store:
    folder = Path(folder).resolve()
    index = read_versioned(folder / "store.json", STORE_FORMAT, "run `dvc repro prepare` or `dvc pull` first")
    names = [name for name in TABLES if name != "lesions" or index["format_version"] > 1]
    tables = {name: pd.DataFrame(np.load(folder / f"{name}.npy")) for name in names}
    tables["nodules"] = tables["nodules"].assign(
        **{column: value for column, value in NODULE_DEFAULTS.items() if column not in tables["nodules"]}
    )
    volumes = pd.DataFrame([asdict(Acquisition()) | {"cautions": []} | volume for volume in index["volumes"]])
    unused = {name: tuple(each["reason"] for each in index.get(name, [])) for name in ("skipped", "left_out")}
    return Store(folder, index["digest"], volumes.astype({"thickness_mm": float}), **tables, **unused)


def close_volumes() -> None:
    """A deleted store keeps its room on the disk for as long as its arrays are mapped."""
    _mapped.cache_clear()
