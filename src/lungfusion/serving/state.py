"""The folder that holds all that a server must not lose, and writes to it that survive a power cut.

state.json             its format
key                    the secret of the keyed hashes
audit-DATE.jsonl       one line for each scan
spool/SERIES/          images that were acknowledged
receipts/              which of them were answered
outbox/ANSWER/         results that the PACS has not yet taken
models/                the last model that loaded from each alias
references/            what drift compares with, for each model that had one
partial/               uploads and unfinished writes, which each start deletes
"""

import hmac
import os
import secrets
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from lungfusion.errors import InputError
from lungfusion.files import read_versioned, write_json

STATE_FORMAT = 1
FOLDERS = ("spool", "receipts", "outbox", "models", "partial")
RESERVE_BYTES = 256 << 20  # left free by new images and uploads, so that those already here can be answered


@dataclass(frozen=True)
class State:
    folder: Path
    key: bytes = field(repr=False)

    def hash(self, identifier: object) -> str:
        """HMAC-SHA-256, so that only those who have the key can try identifiers against it."""
        return hmac.new(self.key, str(identifier).encode(errors="replace"), "sha256").hexdigest()[:32]

    def has_room(self, size: int) -> bool:
        return shutil.disk_usage(self.folder).free - size > RESERVE_BYTES

    @contextmanager
    def partial(self) -> Iterator[Path]:
        """A name for a file or folder, which is deleted unless the block moves it."""
        path = self.folder / "partial" / uuid.uuid4().hex
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            path.unlink(missing_ok=True)

    def write(self, path: Path, content: bytes) -> None:
        with self.partial() as partial:
            write_through(partial, content)
            partial.replace(path)
        sync_folder(path.parent)


def default_folder(port: int) -> Path:
    """The same from any working folder, so that a restart finds its spool."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "lungfusion", f"serve-{port}")


def read_state(folder: Path) -> State:
    read_versioned(folder / "state.json", STATE_FORMAT, "give the folder that `lungfusion serve` prints")
    key = (folder / "key").read_bytes().strip()
    if len(key) < 16:
        raise InputError(f"{folder / 'key'}: is shorter than 16 characters; restore it, or write a longer one")
    return State(folder, key)


@contextmanager
def own_state(folder: Path) -> Iterator[State]:
    """Make or open a state folder for this process alone. A kill releases it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        held = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{folder}: another server is using it; give each server its own --state") from None
    with held:
        if not (folder / "state.json").exists():
            _create(folder)
        state = read_state(folder)
        shutil.rmtree(folder / "partial", ignore_errors=True)
        for name in FOLDERS:
            (folder / name).mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder)
        yield state


def _create(folder: Path) -> None:
    if any((folder / name).exists() for name in FOLDERS):
        raise InputError(f"{folder}: holds other folders, and is no server's state; give a new folder as --state")
    key = folder / "key"
    if not key.exists() or not key.stat().st_size:  # copies of a server may be given one key
        write_through(key, f"{secrets.token_hex(32)}\n".encode())
    write_json(folder / "state.json", {"format_version": STATE_FORMAT})


def write_through(path: Path, content: bytes, mode: str = "wb") -> None:
    """Returns once the content is on the disk. Only this user can read a new file."""
    with open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """A file's name is on the disk only once its folder is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
