"""The middleware in front of MLflow's scoring app, which has no size limit and quotes its input in errors."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lungfusion.serving.pyfunc import INTERNAL_FAULT, refusals

MAX_WAITING = 64
MAX_JSON_VALUES = 1_000_000
SECONDS_OF_SILENCE = 20
SECONDS_TO_UPLOAD = 600
MALFORMED = (
    'the request does not fit the signature; send {"dataframe_records": [{"scan": <base64>, "filename": "x.nii.gz"}]}'
)


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.response = JSONResponse({"error_code": HTTPStatus(status).name, "message": message}, status)


class RequestLimits:
    """A body is read only once it has one of `concurrency` slots, so waiting clients cost no memory."""

    def __init__(self, app: ASGIApp, *, max_bytes: int, concurrency: int) -> None:
        self._app, self._max_bytes = app, max_bytes
        self._slots = asyncio.Semaphore(concurrency)
        self._admitted = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        self._admitted += 1
        try:
            self._check_headers(Headers(scope=scope))
            async with self._slots:
                for message in await self._answer(scope, await self._body(receive)):
                    await send(message)
        except _Refusal as refusal:
            await refusal.response(scope, receive, send)
        finally:
            self._admitted -= 1

    def _too_large(self) -> _Refusal:
        return _Refusal(413, f"the request is over the limit of {self._max_bytes >> 20} MiB; send one compressed scan")

    def _check_headers(self, headers: Headers) -> None:
        if int(headers.get("content-length", 0)) > self._max_bytes:
            raise self._too_large()
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise _Refusal(415, "send Content-Type: application/json")
        if self._admitted > MAX_WAITING:
            raise _Refusal(503, "too many requests are waiting; try again later")

    async def _body(self, receive: Receive) -> list[Message]:
        messages: list[Message] = []
        size = values = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_TO_UPLOAD):
                while (message := await asyncio.wait_for(receive(), SECONDS_OF_SILENCE))["type"] == "http.request":
                    messages.append(message)
                    size += len(message["body"])
                    # Base64 has no commas or brackets. A body of tiny values would parse to 30 times its size.
                    values += message["body"].count(b",") + message["body"].count(b"[")
                    if size > self._max_bytes:
                        raise self._too_large()
                    if values > MAX_JSON_VALUES:
                        raise _Refusal(413, f"the request has over {MAX_JSON_VALUES:,} values; send the scan as base64")
                    if not message.get("more_body"):
                        return messages[::-1]
        raise _Refusal(408, "the upload stalled; send it again")

    async def _answer(self, scope: Scope, body: list[Message]) -> list[Message]:
        causes: list[str] = []
        refusals.set(causes)
        replies: list[Message] = []

        async def replay() -> Message:
            return body.pop() if body else await asyncio.Future[Message]()

        async def keep(message: Message) -> None:
            replies.append(message)

        with suppress(Exception):  # the server would log it, and it may quote the request
            await self._app(scope, replay, keep)
        status = replies[0]["status"] if replies else 500
        if status < 400:
            return replies
        if INTERNAL_FAULT in causes:
            raise _Refusal(500, INTERNAL_FAULT)
        if causes or status in (400, 500):
            raise _Refusal(400, causes[0] if causes else MALFORMED)
        raise _Refusal(status, HTTPStatus(status).phrase)
