"""What is remembered of a series once its images are deleted, so that it is answered only once."""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lungfusion.files import read_json
from lungfusion.scans.placement import Placement
from lungfusion.serving.spool import Series, Turn
from lungfusion.serving.state import State

KEPT_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Receipt:
    series: str
    checksums: dict[str, str]
    """Of every image of the series that has been answered, by the hash of its UID."""
    newest_ns: int
    """When the last of them was stored."""
    model: str
    status: str
    is_unfinished: bool
    placements: list[dict[str, Any]]
    """Of each scan that was read, to tell a later reformat of it."""

    def covers(self, turn: Turn, model: str) -> bool:
        """Whether there is nothing new to say. A whole series that is sent again is read again only if it failed
        before, or if the model has changed."""
        if not turn.checksums.items() <= self.checksums.items():
            return False
        is_sent_again = turn.checksums == self.checksums and turn.newest_ns != self.newest_ns
        return not (is_sent_again and (self.status == "failed" or model != self.model))

    def outlives(self, turn: Turn) -> bool:
        """Whether images that were answered before are no longer in the spool."""
        return not self.checksums.keys() <= turn.checksums.keys()


def read_receipt(state: State, series: str) -> Receipt | None:
    try:
        return Receipt(**read_json(_path(state, series)))
    except FileNotFoundError:
        return None


def placements_in_study(state: State, series: Series) -> list[Placement]:
    """Those of the study's other series."""
    paths = set((state.folder / "receipts").glob(f"{series.study}-*")) - {_path(state, series.folder.name)}
    return [Placement(**each) for path in paths for each in read_json(path)["placements"]]


def write_receipt(state: State, receipt: Receipt) -> None:
    state.write(_path(state, receipt.series), json.dumps(asdict(receipt)).encode())


def forget_old_receipts(state: State) -> float:
    """Returns the seconds until it is due again."""
    for path in (state.folder / "receipts").iterdir():
        if path.stat().st_mtime < time.time() - KEPT_SECONDS and not (state.folder / "spool" / path.stem).exists():
            path.unlink()
    return 3600


def _path(state: State, series: str) -> Path:
    return state.folder / "receipts" / f"{series}.json"
