"""Series of one study show one patient, so together they tell less than as many studies would."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, pairwise

from lungfusion.findings.record import Record

MAX_SERIES = 4  # more are likelier to be many studies to which an anonymiser gave one UID
SAME_BREATH = 0.02  # the share by which the lung volumes of two reconstructions differ at most


def series_per_study(studies: Iterable[Hashable]) -> float:
    """Kish's design effect, from each scan's study: by this much the sample is smaller than its count."""
    sizes = Counter(studies).values()
    return sum(size * min(size, MAX_SERIES) for size in sizes) / sum(sizes)


def guess_studies(records: Sequence[Record]) -> list[int]:
    """A batch does not name studies, but lists a study's reconstructions next to each other."""
    return list(accumulate((not _same_acquisition(*pair) for pair in pairwise(records)), initial=0))


def _same_acquisition(one: Record, other: Record) -> bool:
    if not (one.maker and one.maker == other.maker and one.lung_volume_ml and other.lung_volume_ml):
        return False
    is_another = (one.kernel, one.thickness_mm) != (other.kernel, other.thickness_mm)
    return is_another and abs(one.lung_volume_ml / other.lung_volume_ml - 1) <= SAME_BREATH
