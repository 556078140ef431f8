"""Find the scan that a label means."""

from collections import defaultdict
from collections.abc import Sequence, Set
from pathlib import Path

from lungfusion.datasets.labels.drawing import Summary
from lungfusion.errors import InputError
from lungfusion.files import as_text
from lungfusion.scans.archives import archive_name
from lungfusion.scans.entry import Entry

NAMING = "a scan goes by its DICOM SeriesInstanceUID, by its file's name without the extensions, or by its own folder"
NNUNET_CHANNEL = "_0000"


class Names:
    """Its answers are the `seriesuid`s of `scans`."""

    def __init__(self, scans: Sequence[Entry], folder: Path) -> None:
        self._own = {scan.seriesuid for scan in scans}
        self._by_alias: dict[str, set[str]] = defaultdict(set)
        self._by_image: dict[str, set[str]] = defaultdict(set)
        self._by_series: dict[str, set[str]] = defaultdict(set)
        self._by_folder: dict[Path, set[str]] = defaultdict(set)
        for scan in scans:
            for alias in _aliases(scan, folder):
                self._by_alias[alias].add(scan.seriesuid)
            for image in scan.images:
                self._by_image[image.instance].add(scan.seriesuid)
                self._by_series[image.traits.series].add(scan.seriesuid)
            for place in (scan.source, *scan.source.parents):
                self._by_folder[place].add(scan.seriesuid)

    def named(self, name: str, where: str, nearby: Set[str] = frozenset()) -> str | None:
        """`where` starts the error for a name that several scans share. Those `nearby` come first."""
        found = {name} if name in self._own else self._by_alias.get(name, set())
        return only(found & nearby or found, where)

    def referred_to(self, summary: Summary) -> str | None:
        """The images tell apart the phases of one series, and series that an anonymiser gave one UID."""
        for uids, index in ((summary.images, self._by_image), (summary.series, self._by_series)):
            if len(found := {scan for uid in uids if uid for scan in index.get(uid, ())}) == 1:
                return found.pop()
        return None

    def inside(self, folder: Path) -> set[str]:
        return self._by_folder.get(folder, set())


def only(found: set[str], where: str) -> str | None:
    if len(found) > 1:
        raise InputError(f"{where} could mean {listed(sorted(found))}; name it after one of these scans")
    return next(iter(found), None)


def listed(names: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _aliases(scan: Entry, folder: Path) -> set[str]:
    """Among them is the name that `predict` gave it, whichever of the folders above it `predict` was given."""
    own = scan.own_name or scan.seriesuid
    place = scan.source.parent if scan.kind == "volume" else scan.source
    parts = [as_text(archive_name(Path(part)) or part) for part in place.relative_to(folder).parts]
    tails = [parts[start:] for start in range(len(parts))]
    joined = ["_".join([*tail, own] if scan.kind == "volume" else [own, *tail]) for tail in tails]
    series = [image.traits.series for image in scan.images[:1]]
    return {own, own.removesuffix(NNUNET_CHANNEL), *series, *parts, *joined} - {""}
