"""The settings of data sets, as a recipe gives them."""

from typing import Literal

from pydantic import Field

from lungfusion.settings import Settings


class Readings(Settings):
    """Where LIDC's outlines of crops are. Both paths are relative to the source's."""

    xml: str
    """A tar archive of the XML files."""
    headers: str
    """A zip of each series' `.mhd` header, which says where the pixels that the XML names lie."""


class Unmarked(Settings):
    """A lesion that a data set's own labels leave out."""

    patient_id: str
    centre: tuple[float, float, float]
    diameter_mm: float = Field(gt=0)


class Source(Settings):
    kind: Literal["phantoms", "luna16", "lidc", "points", "crops"]
    path: str = "."
    """Relative to `data` in params.yaml."""
    candidates: str = "finder"
    """"finder"; "marks" for LIDC readers' own; or the name of a CSV file in `path`."""
    min_readers: int = Field(3, ge=1)
    """LIDC: how many readers must agree on an object."""
    balanced: bool = False
    """LIDC marks: keep as many non-nodules as nodules."""
    skip_unreadable: bool = False
    """Leave out scans that cannot be read, and list them in the store, instead of stopping."""
    found_per_scan: int = Field(400, ge=1)
    """The finder's best, which training draws from and validates on."""
    extra_per_scan: int = Field(0, ge=0)
    """The finder's next best, as more negatives for training."""
    readings: Readings | None = None
    """Crops: outlines and types from LIDC's readers, for those with a `seriesuid`."""
    unmarked: tuple[Unmarked, ...] = ()
    """Never trained on as background, and marks on them are neither right nor wrong."""


class PhantomSettings(Settings):
    patients: int = Field(ge=1)
    seed: int = 0
    masses: float = Field(0.0, ge=0, le=1)
    """The share of patients who also have a mass."""
