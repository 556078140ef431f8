"""One input, with all that a worker needs to read it."""

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from lungfusion.batches.stamps import digest, files_of
from lungfusion.detection.outcome import Outcome, Search, outcome_of
from lungfusion.parallel import in_background
from lungfusion.scans.entry import Entry
from lungfusion.scans.reader import Loaded, load_scans


@dataclass(frozen=True)
class Done:
    digest: str
    """Of the input's files, just before they were read."""
    outcomes: list[Outcome]


@dataclass(frozen=True)
class Job:
    entry: Entry
    supplied: pd.DataFrame | None
    supplied_name: Path | None
    reports: Collection[str]
    taken: Container[str] = ()
    """The names that the scans in an archive must avoid."""

    def load(self) -> Iterator[Loaded]:
        """One scan at a time, as an archive may hold many."""
        return load_scans(self.entry, self.taken, None if self.supplied is None else set(self.supplied.seriesuid))

    def finish(self, search: Search, scans: Iterable[Loaded]) -> Done:
        return self._finish(search, self._digest(), scans)

    def _digest(self) -> str:
        return digest(files_of(self.entry)) if self.reports and self.entry.status == "read" else ""

    def _read_early(self) -> tuple[str, Iterable[Loaded]]:
        """An archive waits for the main thread, since only that can delete what was unpacked when a signal comes."""
        return self._digest(), self.load() if self.entry.kind == "archive" else list(self.load())

    def _finish(self, search: Search, content: str, scans: Iterable[Loaded]) -> Done:
        outcomes = []
        for loaded in scans:
            outcome = outcome_of(loaded, search, self.supplied, self.supplied_name, self.reports)
            outcomes.append(replace(outcome, reading=None))
            del loaded, outcome  # or two scans would be in memory while the next is read
        return Done(content, outcomes)


def finish_in_turn(jobs: Sequence[Job], search: Search) -> Iterator[Done]:
    """Each input is read while the one before it is searched."""
    coming = [in_background(job._read_early) for job in jobs[:1]]
    for number, job in enumerate(jobs, start=1):
        read = coming.pop().result()
        coming = [in_background(later._read_early) for later in jobs[number : number + 1]]
        yield job._finish(search, *read)
        del read
