"""A request's body, which goes to disk as it comes. A slow client thus holds no memory, and no one's turn."""

import asyncio
import json
import shutil
import zlib
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path

import pandas as pd
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from lungfusion.errors import InputError
from lungfusion.serving.guard import DISK_FULL, Refusal
from lungfusion.serving.state import State

MAX_JSON_VALUES = 1_000_000
SECONDS_OF_SILENCE = 20
SECONDS_TO_UPLOAD = 600
MALFORMED = (
    'the request does not fit the signature; send {"dataframe_records": [{"scan": <base64>, "filename": "x.nii.gz"}]}'
)
MAGIC = [
    (0, b"PK", ".zip"),
    (0, b"NRRD", ".nrrd"),
    (128, b"DICM", ".dcm"),
    (257, b"ustar", ".tar"),
    (344, b"n+1", ".nii"),
    (4, b"n+2", ".nii"),
    (0, b"ObjectType", ".mha"),
    (0, b"NDims", ".mha"),
]


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def chunks(request: Request, max_bytes: int, state: State) -> AsyncGenerator[bytes]:
    too_large = Refusal(413, f"the request is over the limit of {max_bytes >> 20} MiB; send one compressed scan")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    stream, size, clock = request.stream(), 0, asyncio.get_running_loop().time
    deadline = clock() + SECONDS_TO_UPLOAD
    while True:
        try:
            async with asyncio.timeout_at(min(deadline, clock() + SECONDS_OF_SILENCE)):
                chunk = await anext(stream, b"")
        except TimeoutError:
            raise Refusal(408, "the upload stalled; send it again") from None
        if not chunk:
            return
        if (size := size + len(chunk)) > max_bytes:
            raise too_large
        if not state.has_room(len(chunk)):
            raise Refusal(507, DISK_FULL)
        yield chunk


async def save(body: AsyncGenerator[bytes], path: Path) -> None:
    with path.open("wb") as file:
        async for chunk in body:
            file.write(chunk)


async def save_form(request: Request, body: AsyncGenerator[bytes], path: Path) -> str | None:
    """The one file of a form, as `curl -F` and browsers send it. Returns its filename."""
    try:
        form = await MultiPartParser(request.headers, body, max_files=1, max_fields=0).parse()
    except MultiPartException, ValueError:
        raise InputError("a form must hold one file and no other field; or send the file itself as the body") from None
    try:
        upload = next(iter(form.values()), None)
        if not isinstance(upload, UploadFile):
            raise InputError("the form holds no file; send one")
        with path.open("wb") as file:
            await asyncio.to_thread(shutil.copyfileobj, upload.file, file)
        return upload.filename
    finally:
        await form.close()


def suffix_of(path: Path) -> str:
    """A file's format, by its first bytes."""
    with path.open("rb") as file:
        start, packed = file.read(1 << 16), ""
    if start.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            start, packed = zlib.decompressobj(wbits=31).decompress(start, 512), ".gz"
    for offset, magic, suffix in MAGIC:
        if start.startswith(magic, offset) and (not packed or suffix in (".nii", ".tar")):
            return suffix + packed
    raise InputError("scan: is not a zip or tar file, DICOM, NIfTI, MetaImage or NRRD; send one of those as the body")


def invocation_rows(path: Path) -> pd.DataFrame:
    """The table in a body of MLflow's scoring protocol."""
    text = path.read_bytes()
    # Base64 has no commas or brackets. A body of tiny values would parse to 30 times its size.
    if text.count(b",") + text.count(b"[") > MAX_JSON_VALUES:
        raise Refusal(413, f"the request has over {MAX_JSON_VALUES:,} values; send the scan as base64")
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        match json.loads(text):
            case {"dataframe_records": list(records)}:
                rows = pd.DataFrame(records, dtype=object)
            case {"dataframe_split": {"columns": list(columns), "data": list(data)}}:
                rows = pd.DataFrame(data, columns=columns, dtype=object)
            case _:
                raise ValueError
        if {"scan", "filename"} <= set(rows):
            return rows
    raise InputError(MALFORMED)
