"""Files that are whole or absent, and their hashes."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lungfusion.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        if partial.is_dir() and path.is_dir() and not any(path.iterdir()):
            for child in partial.iterdir():  # an empty folder may be someone's working directory
                child.replace(path / child.name)
        elif partial.is_dir():
            shutil.rmtree(path, ignore_errors=True)
            partial.replace(path)
        else:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk does not say which file it stopped
            error.filename = str(path)
        raise
    finally:
        _remove(partial)


def as_text(name: object) -> str:
    """A name or a message that can be written as UTF-8, even if it holds the bytes of a path that is not."""
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def require_empty(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists and is not empty; name a new folder")


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}); restore or rewrite it") from error


def read_versioned(path: Path, version: int, remedy: str, *, oldest: int = 1) -> dict[str, Any]:
    """Read the JSON file that marks a store, split or package as complete. Its format is `oldest` to `version`."""
    if not path.is_file():
        raise InputError(f"{path}: not found; {remedy}")
    content = read_json(path)
    found = content.get("format_version") if isinstance(content, dict) else None
    if found in range(oldest):
        raise InputError(f"{path}: has format version {found}, which no release wrote; make it again")
    if found not in range(version + 1):
        raise InputError(f"{path}: has format version {found}, and the latest known is {version}; upgrade lungfusion")
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    """Read YAML 1.2 as DVC does: `1e-3` is a number and a repeated key is an error."""
    from ruamel.yaml import YAML, YAMLError  # an exported bundle does without it

    try:
        content = YAML(typ="safe", pure=True).load(path)
    except YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())[:300]}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected 'key: value' lines")
    return content


def hash_file(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def hash_values(*values: Any) -> str:
    """SHA-256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def clear_leftovers(folder: Path) -> None:
    """Delete what a killed `atomic` left in a folder that nobody else is writing to."""
    for partial in folder.glob(".partial-*"):
        _remove(partial)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
