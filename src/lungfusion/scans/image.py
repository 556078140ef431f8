"""What the header of one DICOM image says, as far as it decides which scan the image belongs to."""

from functools import lru_cache
from typing import Any, NamedTuple, Self

DAMAGED = "is a truncated or damaged DICOM file; copy or export the series again"
NOT_A_SLICE = "holds only 2D pictures, such as scouts, dose sheets or renderings; give a whole chest CT series"


class Traits(NamedTuple):
    """What many images have in common. The patient and the study are hashes, or empty."""

    series: str
    patient: str
    study: str
    is_ct: bool
    problem: str
    """Why this is no CT slice in Hounsfield units, if it is not."""
    shape: tuple[int, ...] = ()
    steps: tuple[float, ...] = ()
    """Millimetres in x, y, z to the next column, and then to the next row."""
    is_reformat: bool = False
    phase: tuple[float, ...] = ()
    """The numbers that tell one acquisition, heart phase or breath from the next."""
    reconstruction: str = ""


class Image(NamedTuple):
    """A file, or one `frame` of an enhanced file."""

    folder: str
    name: str
    traits: Traits
    frame: int = 0
    position: tuple[float, ...] = ()
    number: int = 0
    instance: str = ""
    time: str = ""

    @classmethod
    def from_row(cls, folder: str, row: list[Any]) -> Self:
        """From JSON, without its first field."""
        name, traits, *rest = row
        return cls(folder, name, shared(Traits(*_with_tuples(traits))), *_with_tuples(rest))


def _with_tuples(values: list[Any]) -> list[Any]:
    return [tuple(value) if isinstance(value, list) else value for value in values]


@lru_cache(maxsize=256)
def shared(traits: Traits) -> Traits:
    """Equal traits become one object, as a cohort has millions of images."""
    return traits
