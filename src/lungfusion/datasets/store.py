"""The prepared store: a few tables, and one memory-mapped array for each volume."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from lungfusion.errors import InputError
from lungfusion.files import hash_values, read_versioned
from lungfusion.scans.scan import Array, Scan, Volume

STORE_FORMAT = 1
TABLES = ("nodules", "excluded", "candidates", "sites")
OPEN_VOLUMES = 200  # each holds a file descriptor


@dataclass(frozen=True, eq=False)
class Store:
    """Every table has a `volume` column, which is an index of `volumes`. The format is in docs/architecture.md."""

    folder: Path
    digest: str
    volumes: pd.DataFrame
    nodules: pd.DataFrame
    excluded: pd.DataFrame
    candidates: pd.DataFrame
    sites: pd.DataFrame

    def select(self, patients: Collection[str]) -> "Store":
        """The part that belongs to these patients. Rows keep their index."""
        volumes = self.volumes[self.volumes.patient_id.isin(list(patients))]
        tables = {name: table[table.volume.isin(volumes.index)] for name in TABLES for table in [getattr(self, name)]}
        return replace(self, volumes=volumes, digest=hash_values(self.digest, sorted(patients)), **tables)

    def has_scans(self) -> bool:
        return bool((self.volumes.kind == "scan").any())

    def of_kind(self, table: pd.DataFrame, kind: str) -> pd.DataFrame:
        return table[table.volume.isin(self.volumes.index[self.volumes.kind == kind])]

    def scan(self, volume: int) -> Scan:
        name, affine = self._files[volume]
        return Scan(_mapped(self.folder / "volumes" / f"{name}.npy"), affine)

    def weights(self, volume: int) -> Volume:
        """A donor's blending weights."""
        name, affine = self._files[volume]
        return Volume(_mapped(self.folder / "volumes" / f"{name}.weights.npy"), affine)

    @cached_property
    def _files(self) -> dict[int, tuple[str, Array]]:
        return {row.Index: (row.hash, np.array(row.affine)) for row in self.volumes.itertuples()}


@lru_cache(OPEN_VOLUMES)
def _mapped(path: Path) -> Array:
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise InputError(f"{path}: is missing or truncated; restore the store with `dvc checkout --force`") from error


def open_store(folder: str | Path) -> Store:
    folder = Path(folder).resolve()
    index = read_versioned(folder / "store.json", STORE_FORMAT, "run `dvc repro prepare` or `dvc pull` first")
    tables = {name: pd.DataFrame(np.load(folder / f"{name}.npy")) for name in TABLES}
    return Store(folder, index["digest"], pd.DataFrame(index["volumes"]), **tables)
