"""Images that were acknowledged, from their arrival until their series has been answered."""

import shutil
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from lungfusion.serving.state import State, sync_folder, write_through

UNRELEASED_WAIT = 6  # times as long, if the sender has not ended its association: it has stalled, or will try again
CRASHES_TO_READ_ALONE = 2
MIN_LONE_SLICES = 10
GATHERED = "gathered"


class SpoolFull(Exception):
    pass


@dataclass(eq=False)
class Series:
    folder: Path
    files: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For the hash of each image's UID, a checksum of its content and its size."""
    arrivals: int = 0
    last_arrival: float = field(default_factory=time.monotonic)
    is_released: bool = False
    is_being_read: bool = False
    crashes: int = 0
    """How often the process died while it read this series."""
    keep_until: float | None = None
    """None until it is answered."""
    is_unfinished: bool = False
    is_put_off: bool = False

    @property
    def study(self) -> str:
        return self.folder.name.partition("-")[0]

    @property
    def images(self) -> Path:
        return self.folder / "images"


@dataclass(frozen=True)
class Turn:
    """A series as it was when it went quiet."""

    series: Series
    arrivals: int
    checksums: dict[str, str]
    newest_ns: int

    @property
    def is_outdated(self) -> bool:
        return self.series.arrivals != self.arrivals


class Spool:
    def __init__(self, state: State, quiet_seconds: float, max_bytes: int, other_bytes: Callable[[], int]) -> None:
        self._state, self._folder = state, state.folder / "spool"
        self._quiet_seconds, self._max_bytes, self._other_bytes = quiet_seconds, max_bytes, other_bytes
        self._lock = threading.Lock()
        folders = sorted(self._folder.iterdir(), key=lambda folder: folder.stat().st_mtime_ns)
        self._series = {folder.name: _recovered(folder) for folder in folders}
        self._bytes = sum(size for series in self._series.values() for _, size in series.files.values())

    @property
    def size(self) -> int:
        return self._bytes + self._other_bytes()

    def has_room(self, size: int) -> bool:
        return self.size + size <= self._max_bytes and self._state.has_room(size)

    def waiting(self) -> list[float]:
        """For each series without an answer, the seconds since its last image."""
        with self._lock:
            return [time.monotonic() - each.last_arrival for each in self._series.values() if each.keep_until is None]

    def store(self, key: str, image: str, content: bytes) -> None:
        """Returns once the image is on the disk. `key` and `image` are hashes, of its series and of its own UID."""
        with self._room_for(key, len(content)), self._state.partial() as partial:
            write_through(partial, content)
            with self._lock:
                series = self._series.get(key) or self._begin(key)
                self._add(series, image, partial, (f"{zlib.crc32(content):08x}", len(content)))
        sync_folder(series.images)

    @contextmanager
    def _room_for(self, key: str, size: int) -> Iterator[None]:
        with self._lock:
            if not self.has_room(size):
                self._delete(lambda each: not each.is_unfinished and each.folder.name != key)
            if not self.has_room(size):
                raise SpoolFull
            self._bytes += size
        try:
            yield
        finally:
            with self._lock:
                self._bytes -= size

    def _begin(self, key: str) -> Series:
        series = Series(self._folder / key)
        series.images.mkdir(parents=True, exist_ok=True)
        sync_folder(series.folder)
        sync_folder(self._folder)
        return self._series.setdefault(key, series)

    def _add(self, series: Series, image: str, partial: Path, file: tuple[str, int]) -> None:
        if series.is_released:
            (series.folder / "released").unlink(missing_ok=True)
        series.arrivals += 1
        series.last_arrival, series.is_released, series.keep_until = time.monotonic(), False, None
        partial.replace(series.images / f"{image}-{file[0]}.dcm")
        checksum, size = series.files.get(image, (file[0], 0))
        if checksum != file[0]:  # a corrected image replaces the one of the same UID
            (series.images / f"{image}-{checksum}.dcm").unlink()
        series.files[image] = file
        self._bytes += file[1] - size

    def release(self, key: str) -> None:
        """The sender has ended its association in good order."""
        with self._lock:
            if series := self._series.get(key):
                series.is_released = True
                (series.folder / "released").touch()

    @contextmanager
    def next_quiet(self) -> Iterator[Turn | None]:
        """The series that has waited longest. Unless the block calls `settle`, it will come again."""
        with self._lock:
            self._delete(lambda each: each.keep_until is not None and each.keep_until <= time.monotonic())
            turn = self._take()
        if turn is None:
            yield None
            return
        crashes = turn.series.folder / "crashes"
        try:
            crashes.write_bytes(b"x" * (turn.series.crashes + 1))  # only a death leaves it there
            yield turn
        except Exception:
            turn.series.last_arrival = time.monotonic()  # to the back, in case it fails every time
            raise
        finally:
            crashes.unlink(missing_ok=True)
            turn.series.crashes, turn.series.is_being_read = 0, False

    def _take(self) -> Turn | None:
        series = min(filter(self._is_quiet, self._series.values()), key=lambda each: each.last_arrival, default=None)
        busy = [each for each in self._series.values() if each.is_being_read]
        if series is None or (busy and any(each.crashes >= CRASHES_TO_READ_ALONE for each in [series, *busy])):
            return None
        newest = max((path.stat().st_mtime_ns for path in series.images.glob("*.dcm")), default=0)
        series.is_being_read = True
        return Turn(series, series.arrivals, {image: file[0] for image, file in series.files.items()}, newest)

    def _is_quiet(self, series: Series) -> bool:
        wait = self._quiet_seconds * (1 if series.is_released else UNRELEASED_WAIT)
        return series.keep_until is None and not series.is_being_read and time.monotonic() - series.last_arrival > wait

    def settle(self, turn: Turn, keep_seconds: float, *, is_unfinished: bool) -> None:
        """The series is answered. Its images are kept a little longer, in case more of it comes."""
        with self._lock:
            if not turn.is_outdated:
                turn.series.keep_until, turn.series.is_unfinished = time.monotonic() + keep_seconds, is_unfinished

    def put_off(self, turn: Turn) -> bool:
        """Let the series wait again, if another of its study has no answer and is not itself waiting for one."""
        with self._lock:
            series = turn.series
            series.is_put_off = any(
                each is not series and each.study == series.study and each.keep_until is None and not each.is_put_off
                for each in self._series.values()
            )
            if series.is_put_off:
                series.last_arrival = time.monotonic()
            return series.is_put_off

    def gather(self, turn: Turn) -> bool:
        """Some anonymisers give each slice a series UID of its own. If many series with this one's study and number
        have one image each, they become one."""
        with self._lock:
            prefix = turn.series.folder.name.rpartition("-")[0] + "-"
            key, idle = prefix + GATHERED, (each for each in self._series.values() if not each.is_being_read)
            lone = [each for each in (turn.series, *idle) if len(each.files) == 1]
            lone = [each for each in lone if each.folder.name.startswith(prefix) and each.folder.name != key]
            if turn.series not in lone or (key not in self._series and len(lone) < MIN_LONE_SLICES):
                return False
            whole = self._series.get(key) or self._begin(key)
            for series in lone:
                ((image, file),) = series.files.items()
                self._add(whole, image, series.images / f"{image}-{file[0]}.dcm", file)
                self._bytes -= file[1]
                series.files, series.keep_until = {}, 0
            sync_folder(whole.images)
        self.release(key)
        return True

    def _delete(self, chosen: Callable[[Series], bool]) -> None:
        """Only ever a series that has been answered."""
        for key, series in list(self._series.items()):
            if series.keep_until is not None and not series.is_being_read and chosen(series):
                shutil.rmtree(series.folder)
                self._bytes -= sum(size for _, size in self._series.pop(key).files.values())


def _recovered(folder: Path) -> Series:
    """Each waits for its turn again, where its receipt shows whether it was answered."""
    crashes = folder / "crashes"
    series = Series(folder, is_released=(folder / "released").exists())
    series.crashes = crashes.stat().st_size if crashes.exists() else 0
    series.images.mkdir(exist_ok=True)
    for path in sorted(series.images.glob("*.dcm"), key=lambda path: path.stat().st_mtime_ns):
        image, checksum = path.stem.split("-")
        if image in series.files:  # the server was killed while it replaced one
            (series.images / f"{image}-{series.files[image][0]}.dcm").unlink()
        series.files[image] = (checksum, path.stat().st_size)
    return series
