"""Unpack a zip or a tar file that someone else made."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from lungfusion.errors import InputError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
ZIP_START = b"PK\x03\x04"
MAX_UNPACKED_BYTES = 4 << 30
MAX_ENTRIES = 20_000
MAX_RATIO = 200  # CT packs to about a half, and a blanked scan to a tenth
SMALL_BYTES = 64 << 20  # too little to harm, whatever its ratio
MAX_NESTING = 3
DAMAGED_ARCHIVE = "is a damaged, truncated or encrypted archive; pack it again"
DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    ZstdError,
    EOFError,
    RuntimeError,
    ValueError,
)


def archive_name(path: Path) -> str | None:
    """The file's name without its extensions, if it is an archive."""
    return next((path.name[: -len(end)] for end in ARCHIVE_SUFFIXES if path.name.lower().endswith(end)), None)


def is_bare_zip(path: Path) -> bool:
    """A zip without an extension, as a series is saved under its UID. Documents are zips too, but have one."""
    if path.suffix[1:2].isalpha():
        return False
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(ZIP_START)) == ZIP_START
    return False


@dataclass
class _Allowance:
    """One for an archive and all those inside it."""

    archive: Path
    limit: int
    size: int = 0
    entries: int = 0

    def spend(self, size: int, entries: int) -> None:
        self.size, self.entries = self.size + size, self.entries + entries
        if self.size > self.limit or self.entries > MAX_ENTRIES:
            raise InputError(
                f"{self.archive}: would unpack to {self.size >> 20:,} MiB or more in {self.entries:,} files, over the "
                f"limit of {self.limit >> 20:,} MiB and {MAX_ENTRIES:,} files; pack one series an archive"
            )


def unpack(path: Path, folder: Path) -> None:
    """An archive inside it becomes a folder of the same name, or stays a file if it is damaged."""
    allowance = _Allowance(path, min(MAX_UNPACKED_BYTES, max(SMALL_BYTES, MAX_RATIO * path.stat().st_size)))
    if not _unpack_if_whole(path, folder, allowance, MAX_NESTING):
        raise InputError(f"{path}: {DAMAGED_ARCHIVE}")


def _unpack_if_whole(path: Path, folder: Path, allowance: _Allowance, depth: int) -> bool:
    try:
        _unpack(path, folder, allowance, depth)
    except InputError:
        raise
    except (*DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileExistsError | NotADirectoryError):
            raise
        return False
    return True


def _unpack(path: Path, folder: Path, allowance: _Allowance, depth: int) -> None:
    if not depth:
        raise InputError(f"{allowance.archive}: has archives over {MAX_NESTING} deep inside each other; unpack it")
    inner = set()
    members = _zip_members if path.suffix.lower() == ".zip" or is_bare_zip(path) else _tar_members
    for name, packed in members(path, allowance):
        parts = PureWindowsPath(name)
        if parts.drive or parts.root or PurePosixPath(name).is_absolute() or ".." in parts.parts:
            raise InputError(f"{allowance.archive}: an entry names a path outside it; pack it with relative names")
        target = folder.joinpath(*parts.parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        while target.is_file():  # exports that flatten their folders repeat names
            target = target.with_name(f"_{target.name}")
        with packed, target.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
        if (archive_name(target) or is_bare_zip(target)) and not target.name.startswith("."):
            inner.add(target)
    for target in sorted(inner):
        aside = target.rename(target.with_name(f".{target.name}"))
        target.mkdir()
        if _unpack_if_whole(aside, target, allowance, depth - 1):
            aside.unlink()
        else:
            shutil.rmtree(target)
            aside.rename(target)


def _zip_members(path: Path, allowance: _Allowance) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        allowance.spend(sum(member.file_size for member in members), len(members))
        # Python inflates the other methods without a bound on memory.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise InputError(f"{allowance.archive}: uses a compression other than deflate; use a plain zip tool")
        yield from ((member.filename, archive.open(member)) for member in members)


def _tar_members(path: Path, allowance: _Allowance) -> Iterator[tuple[str, IO[bytes]]]:
    """Links and devices are left out."""
    with tarfile.open(path) as archive:
        for member in archive:
            allowance.spend(member.size, 1)
            if member.isfile() and (packed := archive.extractfile(member)):
                yield member.name, packed
        # A tar file that is cut between two members would otherwise just seem to end there.
        assert archive.fileobj
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(1 << 20)[: tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
            raise EOFError
