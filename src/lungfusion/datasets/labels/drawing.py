"""What every label format is reduced to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from lungfusion.datasets.labels.roles import Role, Title
from lungfusion.errors import InputError
from lungfusion.scans.scan import Array, Volume


@dataclass(frozen=True)
class Summary:
    """What a label file says without its scan."""

    titles: Sequence[Title] = ()
    images: frozenset[str] = frozenset()
    """The SOP instances that it was drawn on."""
    series: frozenset[str] = frozenset()
    by_model: bool = False
    """Whether it is as `predict` wrote it."""


@dataclass(frozen=True, eq=False)
class Structure:
    """A segment, a contoured region, one value of a label image, or a markup."""

    role: Role
    number: int = 0
    mask: Volume | None = None
    """Boolean, upright and cropped, on any grid. It may have several pieces."""
    points: Sequence[Array] = field(default=())
    """LPS millimetres."""
    diameter_mm: float | None = None
    """Of the lesion at its point."""


@contextmanager
def refusing_damage(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError, PermissionError:
        raise
    except Exception as error:  # the libraries raise whatever the damage leads them to, and may quote a header
        raise InputError(f"{path}: is truncated, damaged or not {kind}; save it again") from error
