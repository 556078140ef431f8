"""Results, from the moment that a series is answered until the PACS has taken them.

One rename commits an answer: a folder with the results, the audit lines and the receipt. A server that is killed
before it reads the series again. One that is killed after it finishes the rest, and sends the same bytes.
"""

import json
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from lungfusion.files import read_json
from lungfusion.serving import metrics
from lungfusion.serving.audit import Line, append_lines
from lungfusion.serving.log import log
from lungfusion.serving.pacs import Pacs, Refused, Store, Unreachable
from lungfusion.serving.receipts import Receipt, write_receipt
from lungfusion.serving.state import State, sync_folder, write_through

ANSWER = "answer.json"
MAX_PAUSE_SECONDS = {Unreachable: 15, Refused: 300}


@dataclass
class _Result:
    size: int
    made: float
    refusals: int = 0
    due: float = 0


class Outbox:
    def __init__(self, state: State, unwanted: Collection[str] = ()) -> None:
        """Results of the `unwanted` kinds, which an earlier run may have left, are dropped."""
        self._state, self._folder = state, state.folder / "outbox"
        self._lock, self._finishing = threading.Lock(), threading.Lock()
        self._results: dict[Path, _Result] = {}
        self._unfinished = sorted(self._folder.iterdir())
        self._outages = 0
        self.size = 0
        for kind in unwanted:
            for path in self._folder.glob(f"*/*-{kind}.dcm"):
                path.unlink()
        self.finish_commits()

    def waiting(self) -> list[float]:
        """The age of each result, in seconds."""
        with self._lock:
            return [time.time() - result.made for result in self._results.values()]

    def commit(self, results: Sequence[Mapping[str, bytes]], lines: Sequence[Line], receipt: Receipt) -> None:
        """`results` has, for each scan in the series, the files by their kind, in the order in which to send them."""
        folder = self._folder / f"{time.time_ns()}-{receipt.series}"
        files = [file for scan in results for file in scan.items()]
        with self._finishing, self._state.partial() as partial:
            partial.mkdir()
            for number, (kind, content) in enumerate(files):
                write_through(partial / f"{number:03}-{kind}.dcm", content)
            write_through(partial / ANSWER, json.dumps({"lines": lines, "receipt": asdict(receipt)}).encode())
            sync_folder(partial)
            partial.replace(folder)
            self._unfinished.append(folder)
        self.finish_commits()

    def finish_commits(self) -> None:
        """Write out the audit lines and receipts. It can be repeated after a kill or a full disk."""
        with self._finishing:
            while self._unfinished:
                folder = self._unfinished[0]
                sync_folder(self._folder)
                if (folder / ANSWER).exists():
                    answer = read_json(folder / ANSWER)
                    append_lines(self._state, answer["lines"], unless_there=True)
                    write_receipt(self._state, Receipt(**answer["receipt"]))
                    (folder / ANSWER).unlink()
                files = {path: path.stat() for path in sorted(folder.iterdir())}
                if not files:
                    folder.rmdir()
                with self._lock:
                    self._results |= {path: _Result(file.st_size, file.st_mtime) for path, file in files.items()}
                    self.size += sum(file.st_size for file in files.values())
                del self._unfinished[0]

    def deliver(self, pacs: Pacs) -> float:
        """Send what is due. Returns the seconds until the next try. Nothing is ever given up."""
        with self._lock:
            due = [path for path, result in self._results.items() if result.due <= time.monotonic()]
        if not due:
            return 0.2
        try:
            with pacs.connect() as store:
                for path in due:
                    self._send(path, store)
        except Unreachable as outage:
            metrics.DELIVERIES.labels("unreachable").inc()
            if not self._outages:
                log.error("the PACS cannot be reached, so results wait in the outbox: %s", outage)
            self._outages += 1
            return _pause(self._outages, outage)
        if self._outages:
            log.info("the PACS is back")
        self._outages = 0
        return 0

    def _send(self, path: Path, store: Store) -> None:
        try:
            if path.exists():  # an operator may have taken it out
                store(path)
                metrics.DELIVERIES.labels("stored").inc()
        except Refused as refusal:
            self._put_off(path, refusal)
        except Unreachable:
            with self._lock:  # to the back, in case it is this file that makes the PACS hang up
                self._results[path] = self._results.pop(path)
            raise
        else:
            self._remove(path)

    def _put_off(self, path: Path, refusal: Refused) -> None:
        metrics.DELIVERIES.labels("refused").inc()
        result = self._results[path]
        if not result.refusals:
            log.error("the PACS refused %s, which stays in the outbox: %s", path.relative_to(self._folder), refusal)
        result.refusals += 1
        result.due = time.monotonic() + _pause(result.refusals, refusal)

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # it holds more
            path.parent.rmdir()
        with self._lock:
            self.size -= self._results.pop(path).size


def _pause(failures: int, error: Refused | Unreachable) -> float:
    return min(2 ** min(failures - 1, 10), MAX_PAUSE_SECONDS[type(error)])
