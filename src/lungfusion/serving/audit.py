"""The audit log: for each scan, when it was read, by which model, and what came out. It names no patient."""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lungfusion.serving.state import State, sync_folder, write_through

AUDIT_FORMAT = 1
HASHED = {"series": "SeriesInstanceUID", "study": "StudyInstanceUID", "accession": "AccessionNumber"}
Line = dict[str, Any]
_writing = threading.Lock()


def append_lines(state: State, lines: Sequence[Line], *, unless_there: bool = False) -> None:
    """`unless_there` is for lines that a killed server may have written."""
    with _writing:
        for line in lines:
            path = state.folder / f"audit-{line['time'][:10]}.jsonl"
            text, is_new = json.dumps(line, allow_nan=False).encode() + b"\n", not path.exists()
            if not is_new:
                _drop_torn_line(path)
            if is_new or not unless_there or text not in path.read_bytes():
                write_through(path, text, "ab")
            if is_new:
                sync_folder(state.folder)


def _drop_torn_line(path: Path) -> None:
    """A full disk or a power cut can leave half a line, which would spoil the next."""
    with path.open("rb+") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        if file.read() not in (b"", b"\n"):
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)


def look_up(state: State, identifier: str) -> Iterator[Line]:
    """The lines, oldest first, of a study's or series' UID, an accession number, or an upload's name."""
    wanted = state.hash(identifier).encode()
    for path in sorted(state.folder.glob("audit-*.jsonl")):
        with path.open("rb") as lines:
            for line in lines:
                if wanted in line:
                    with suppress(ValueError):  # the server is writing it
                        yield json.loads(line)
