"""The HTTP interface."""

import asyncio
import base64
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from lungfusion import __version__
from lungfusion.detection.detector import Detector
from lungfusion.reports.files import REPORT_FILES
from lungfusion.serving import bodies, metrics, schema
from lungfusion.serving.guard import Guard, Refusal
from lungfusion.serving.models import ServedModel
from lungfusion.serving.service import Service
from lungfusion.serving.settings import Settings
from lungfusion.serving.uploads import Answers, answer_rows, split_filename

MAX_WAITING = 64
NO_TELEMETRY: Any = dict.fromkeys(["tracing", "metrics", "logs", "operation_spans", "auto_configure"], False)
Filename = Annotated[str | None, Query(description="Gives the format and the name. Without it the first bytes tell.")]
Reports = Annotated[bool, Query(description="Also return report.html, the outlines and, for DICOM, the SR.")]


class _Scoring:
    """The routes that read scans."""

    def __init__(self, settings: Settings, service: Service) -> None:
        self._max_bytes, self._service = settings.max_request_bytes, service
        self.waiting = 0

    async def scans(self, request: Request, filename: Filename = None, reports: Reports = False) -> Any:
        """Read one file: a zip or tar file of DICOM, a multi-frame DICOM file, NIfTI, MetaImage or NRRD."""
        named = split_filename(filename) if filename else None
        with self._upload() as path:
            body = bodies.chunks(request, self._max_bytes, self._service.state)
            if bodies.media_type(request) == "multipart/form-data":
                filename = await bodies.save_form(request, body, path)
                named = named or (split_filename(filename) if filename and "." in filename else None)
            else:
                await bodies.save(body, path)
            name, suffix = named or ("scan", bodies.suffix_of(path))
            return await self._in_turn(partial(self._read_file, path.rename(path.with_suffix(suffix)), name, reports))

    def _read_file(self, path: Path, name: str, reports: bool, detector: Detector) -> dict[str, Any]:
        answers, wanted = Answers(), REPORT_FILES if reports else ()
        answers.add(self._service.read_request("scans", detector, path, name, None, wanted), all_or_none=False)
        encoded = {
            seriesuid: {file: base64.b64encode(content).decode() for file, content in files.items()}
            for seriesuid, files in answers.reports.items()
            if files
        }
        return {
            "scans": answers.records,
            "findings": pd.concat(answers.findings).to_dict("records"),
            "reports": encoded,
        }

    async def invocations(self, request: Request) -> Any:
        """MLflow's scoring protocol: scans in base64, and optional candidates."""
        if bodies.media_type(request) != "application/json":
            raise Refusal(415, "send Content-Type: application/json")
        with self._upload() as path:
            await bodies.save(bodies.chunks(request, self._max_bytes, self._service.state), path)
            return await self._in_turn(partial(self._read_rows, path))

    def _read_rows(self, path: Path, detector: Detector) -> dict[str, Any]:
        read = partial(self._service.read_request, "invocations", detector)
        predictions, answers = answer_rows(bodies.invocation_rows(path), read, path.parent, detector.version)
        return {"predictions": predictions.to_dict("records"), "scans": answers.records}

    @contextmanager
    def _upload(self) -> Iterator[Path]:
        self._require_place()
        with self._service.state.partial() as folder:
            folder.mkdir()
            yield folder / "upload"

    async def _in_turn(self, work: Callable[[Detector], dict[str, Any]]) -> dict[str, Any]:
        self._require_place()
        self.waiting += 1
        try:
            return await asyncio.wrap_future(self._service.submit(work))
        finally:
            self.waiting -= 1

    def _require_place(self) -> None:
        if self.waiting >= MAX_WAITING:
            raise Refusal(503, "too many requests are waiting; try again later")


def build_app(settings: Settings, service: Service, has_room: Callable[[], bool]) -> ASGIApp:
    app = FastAPI(
        title="lungfusion",
        version=__version__,
        description="Lung nodule and mass detection in chest CT. Research software, not a medical device.",
        docs_url=None,  # its pages load scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _plain_error, RequestValidationError: _plain_error},
        telemetry=NO_TELEMETRY,
    )
    scoring = _Scoring(settings, service)
    metrics.QUEUE.labels("http").set_function(lambda: scoring.waiting)
    # Only for the schema: the guard checks the token, before any body is read.
    guarded: dict[str, Any] = {"dependencies": [Depends(HTTPBearer(auto_error=False))] if settings.token else []}
    for path, answer, body, reply in [
        ("/scans", scoring.scans, schema.SCANS_BODY, schema.ScansReply),
        ("/invocations", scoring.invocations, schema.INVOCATIONS_BODY, schema.InvocationsReply),
    ]:
        app.post(path, response_model=reply, responses=schema.ERRORS, openapi_extra=body, **guarded)(answer)

    @app.get("/health")
    @app.get("/ping", include_in_schema=False)
    async def health() -> Response:
        """The process is alive, and has a model."""
        return Response("\n", media_type="application/json")

    @app.get("/ready", response_model=schema.Readiness, responses={503: {"model": schema.Readiness}})
    async def ready() -> Response:
        """It can take a scan now: the spool and the disk have room, and the queue has a place."""
        is_ready = has_room() and scoring.waiting < MAX_WAITING
        return JSONResponse({"ready": is_ready}, 200 if is_ready else 503)

    @app.get("/model", response_model=schema.ModelReply, **guarded)
    async def model() -> Any:
        """The model that answers now, and the one in shadow."""
        return _described(service.champion) | {"shadow": service.challenger and _described(service.challenger)}

    @app.get("/metrics", response_class=Response, **guarded)
    def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.REGISTRY), media_type="text/plain; version=0.0.4")

    @app.get("/version", include_in_schema=False)
    def mlflow_version() -> Response:
        return Response(version("mlflow"), media_type="application/json")  # as MLflow's own server answers

    app.add_middleware(Guard, token=settings.token)
    return app


def _described(model: ServedModel) -> dict[str, Any]:
    loaded = model.loaded
    return {
        "model": loaded.detector.version,
        "source": model.source,
        "registry_version": loaded.registry_version,
        "threshold": loaded.detector.manifest.operating_point.threshold,
        "loaded_at": loaded.since,
        "problem": model.problem,
    }


async def _plain_error(request: Request, error: Exception) -> Response:
    """FastAPI's own would quote the request."""
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, f"{HTTPStatus(error.status_code).phrase}; see /openapi.json").response
    return Refusal(400, "`reports` must be true or false").response
