"""The requests and replies, as /openapi.json describes them."""

from typing import Any

from pydantic import BaseModel, Field, create_model

from lungfusion.findings.reading import FINDING_TYPES
from lungfusion.findings.record import Record

_COLUMNS: dict[str, Any] = {name: (kind, ...) for name, kind in FINDING_TYPES.items()}
Finding: Any = create_model("Finding", __doc__="A row of findings.csv. Coordinates are LPS millimetres.", **_COLUMNS)
Prediction: Any = create_model("Prediction", __base__=Finding, model_version=(str, ...))


class ScansReply(BaseModel):
    scans: list[Record] = Field(description="A row of scans.csv for each scan, also if it has no findings.")
    findings: list[Finding]
    reports: dict[str, dict[str, str]] = Field(description="By seriesuid and file name, in base64, if asked for.")


class InvocationsReply(BaseModel):
    predictions: list[Prediction]
    scans: list[Record]


class LoadedModel(BaseModel):
    model: str = Field(description="The package's name, as in each record.")
    source: str = Field(description="What the server was started with.")
    registry_version: str | None = Field(description="The version that an alias stood for.")
    threshold: float
    loaded_at: str
    problem: str = Field(description="Why an alias is not being followed; empty if it is.")


class ModelReply(LoadedModel):
    shadow: LoadedModel | None


class Readiness(BaseModel):
    ready: bool


class Error(BaseModel):
    error_code: str
    message: str


ERRORS: dict[Any, dict[str, Any]] = {
    status: {"model": Error, "description": description}
    for status, description in {
        400: "Bad input, with the cause",
        401: "No token, or a wrong one",
        408: "The upload stalled",
        413: "Over the size limit",
        503: "Too many requests are waiting",
        507: "The server's disk is full",
        "default": "Any other error",
    }.items()
}
_FILE = {"type": "string", "format": "binary"}
_ROW = {
    "type": "object",
    "required": ["scan", "filename"],
    "properties": {
        "scan": {"type": "string", "contentEncoding": "base64"},
        "filename": {"type": "string", "description": "Gives the format and the scan's name."},
        "candidates": {"type": ["string", "array", "null"], "description": "CSV text, records, or [x, y, z] lists."},
    },
}


def _body(schemas: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {kind: {"schema": each} for kind, each in schemas.items()}}}


SCANS_BODY = _body(
    {"application/octet-stream": _FILE, "multipart/form-data": {"type": "object", "properties": {"file": _FILE}}}
)
INVOCATIONS_BODY = _body(
    {"application/json": {"type": "object", "properties": {"dataframe_records": {"type": "array", "items": _ROW}}}}
)
