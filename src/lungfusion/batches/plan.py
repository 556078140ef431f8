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
    unclaimed = defaultdict(list)
    for receipt in saved:
        unclaimed[receipt.origin.own_name].append(receipt)
    for is_its_own in (_is_in_place, _has_moved):
        for given in inputs:
            namesakes = [] if given.receipt else unclaimed[given.origin.own_name]
            if found := next((each for each in namesakes if is_its_own(given, each)), None):
                given.receipt = found
                namesakes.remove(found)
    related = defaultdict(list)
    for given in inputs:
        related[given.origin.path].append(given.origin)
        if given.origin.series:
            related[given.origin.series].append(given.origin)
    roots = [os.path.abspath(path) for path in paths]  # noqa: PTH100
    left = {receipt.key for namesakes in unclaimed.values() for receipt in namesakes}
    others = [
        receipt
        for receipt in saved
        if receipt.key in left
        and not any(map(receipt.origin.is_replaced_by, related[receipt.origin.path] + related[receipt.origin.series]))
        and (receipt.reports or _is_elsewhere(Path(receipt.origin.path), roots))
    ]
    _give_names(inputs, others)
    return inputs, others


def _origin(entry: Entry) -> Origin:
    series = {image.traits.series for image in entry.images} - {""}
    path = os.path.abspath(entry.source)  # noqa: PTH100  (a link keeps its own name)
    return Origin(
        path=path, own_name=entry.own_name or entry.seriesuid, series=series.pop() if len(series) == 1 else ""
    )


def _is_in_place(given: Input, receipt: Receipt) -> bool:
    return receipt.origin.path == given.origin.path


def _has_moved(given: Input, receipt: Receipt) -> bool:
    return bool(receipt.digest) and not Path(receipt.origin.path).exists() and given.digest == receipt.digest


def _is_elsewhere(path: Path, roots: list[str]) -> bool:
    """A row that says why an input gave nothing stays while that input is there and this run has not looked at it."""
    return path.exists() and not any(map(path.is_relative_to, roots))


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
