"""Match a run's inputs with what earlier runs left in the folder, and give each scan its name."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lungfusion.batches.receipt import Origin, Receipt
from lungfusion.batches.stamps import digest, files_of, stamp
from lungfusion.scans.entry import Entry
from lungfusion.scans.naming import is_scan, with_free_name


@dataclass
class Input:
    entry: Entry
    origin: Origin
    stamp: str
    receipt: Receipt | None = None

    @cached_property
    def digest(self) -> str:
        return digest(files_of(self.entry))

    def is_as_in(self, receipt: Receipt) -> bool:
        return self.stamp == receipt.stamp or bool(receipt.digest and self.digest == receipt.digest)


def plan(
    entries: Sequence[Entry], saved: Sequence[Receipt], paths: Sequence[Path]
) -> tuple[list[Input], list[Receipt]]:
    """Each input with its earlier receipt, if it has one, and the receipts of other inputs that still hold."""
    inputs = [Input(entry, _origin(entry), stamp(files_of(entry))) for entry in entries]
    rest = _claim_moved(inputs, _claim_in_place(inputs, saved))
    roots = {Path(_absolute(path)) for path in paths}
    places = defaultdict(list)
    for given in inputs:
        places[given.origin.series].append(Path(given.origin.path))
    others = [receipt for receipt in rest if _still_holds(receipt, roots, places)]
    _give_names(inputs, others)
    return inputs, others


def _absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100  (a link keeps its own name)


def _origin(entry: Entry) -> Origin:
    uids = {image.traits.series for image in entry.images} - {""}
    return Origin(
        path=_absolute(entry.source),
        own_name=entry.own_name or entry.seriesuid,
        subject=max((image.traits.patient + image.traits.study for image in entry.images), default=""),
        series=(uids.pop() if len(uids) == 1 else "") if entry.images else None,
        first_file=_absolute(entry.files[0]) if entry.files else "",
    )


def _claim_in_place(inputs: list[Input], saved: Sequence[Receipt]) -> list[Receipt]:
    """Returns the receipts that no input has claimed."""
    by_place = {(each.origin.path, each.origin.own_name, each.origin.subject): each for each in saved}
    for given in inputs:
        given.receipt = by_place.pop((given.origin.path, given.origin.own_name, given.origin.subject), None)
    return list(by_place.values())


def _claim_moved(inputs: list[Input], rest: list[Receipt]) -> list[Receipt]:
    gone = {(each.origin.own_name, each.digest): each for each in rest if each.digest and not _exists(each.origin.path)}
    names = {name for name, _ in gone}
    for given in inputs:
        if not given.receipt and given.origin.own_name in names:
            given.receipt = gone.pop((given.origin.own_name, given.digest), None)
    claimed = {given.receipt.key for given in inputs if given.receipt}
    return [each for each in rest if each.key not in claimed]


def _still_holds(receipt: Receipt, roots: set[Path], places: dict[str | None, list[Path]]) -> bool:
    """A result outlives its scan's files. It goes when this run finds that they now hold something else."""
    origin, path = receipt.origin, Path(receipt.origin.path)
    is_looked_at = not roots.isdisjoint((path, *path.parents))
    if not receipt.reports:
        return _exists(origin.path) and not is_looked_at
    same_series = places[origin.series] if origin.series is not None else []
    is_divided_anew = any(path.is_relative_to(place) or place.is_relative_to(path) for place in same_series)
    return not is_divided_anew and not (is_looked_at and _exists(origin.first_file))


def _exists(path: str) -> bool:
    return os.path.exists(path)  # noqa: PTH110  (it does not raise for a folder that cannot be opened)


def _give_names(inputs: list[Input], others: list[Receipt]) -> None:
    """A scan keeps the name that it has in the folder, and a new one gets none that is there."""
    held = [*others, *(given.receipt for given in inputs if given.receipt)]
    taken = {name for receipt in held for name in receipt.names}
    for given in inputs:
        if not is_scan(given.entry):
            continue
        if given.receipt and given.receipt.names:
            given.entry = given.entry.renamed(given.receipt.names[0])
        else:
            given.entry = with_free_name(given.entry, taken)
            taken.add(given.entry.seriesuid)
