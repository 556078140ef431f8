"""What every HTTP request passes through: the token, the log and the metrics. No error quotes a request."""

import errno
import hmac
import time
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lungfusion.errors import InputError
from lungfusion.serving import metrics
from lungfusion.serving.log import log, log_fault

PROBES = ("/health", "/ping", "/ready")
ROUTES = (*PROBES, "/metrics", "/model", "/scans", "/invocations", "/openapi.json", "/version")
INTERNAL_FAULT = "the model failed on this request; the server's log has the cause"
DISK_FULL = "the server's disk is full; try again later"
EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "10"}}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        body = {"error_code": HTTPStatus(status).name, "message": message.encode(errors="replace").decode()}
        self.response = JSONResponse(body, status, EXTRA_HEADERS.get(status))


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope["path"] if scope["path"] in ROUTES else "other"  # a path or a query may name a patient
        start, status = time.perf_counter(), 0

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if route not in PROBES:
                self._check_token(Headers(scope=scope).get("authorization", ""))
            await self._app(scope, receive, noting)
        except Exception as error:
            response = _refusal_for(error).response
            if not status:
                await response(scope, receive, noting)
        seconds = time.perf_counter() - start
        metrics.REQUESTS.labels(route, status).inc()
        metrics.REQUEST_SECONDS.labels(route).observe(seconds)
        if status >= 400 or route not in (*PROBES, "/metrics"):
            log.info("%s %s %d in %.2f s", (scope["client"] or "?")[0], route, status, seconds)

    def _check_token(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        if self._token and not (
            scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self._token.encode())
        ):
            raise Refusal(401, "send the server's token, as Authorization: Bearer TOKEN")


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError):
        return Refusal(400, str(error))
    if isinstance(error, ClientDisconnect):
        return Refusal(408, "the upload broke off; send it again")
    log_fault("a request failed", error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Refusal(507, DISK_FULL)
    return Refusal(500, INTERNAL_FAULT)
