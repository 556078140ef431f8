"""3D Slicer's markups, as `.mrk.json` or `.fcsv`: a point on a lesion, a line across it, or a box around it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import slicerio
from pydantic import BaseModel, ConfigDict, FiniteFloat
from pydantic.alias_generators import to_camel

from lungfusion.datasets.labels.drawing import Structure, Summary, refusing_damage
from lungfusion.datasets.labels.placing import require_within
from lungfusion.datasets.labels.roles import Roles, Title
from lungfusion.errors import InputError
from lungfusion.files import read_json
from lungfusion.scans.scan import Array, Scan

KIND = "3D Slicer's markups in LPS or RAS"
MILLIMETRES = {"mm": 1.0, "um": 0.001}
MAX_BYTES = 64 << 20
Triple = tuple[FiniteFloat, FiniteFloat, FiniteFloat]


class ControlPoint(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    label: str = ""
    position: Triple | Literal[""] = ""
    position_status: str = "defined"


class Markup(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    type: str
    name: str = ""
    coordinate_system: Literal["LPS", "RAS"] = "LPS"
    coordinate_units: str | tuple[str, str, str] = "mm"
    control_points: list[ControlPoint] = []
    center: Triple | None = None
    size: tuple[FiniteFloat, ...] = ()


def summarise(path: Path) -> Summary:
    return Summary([title for title, _, _ in _marks(path)])


def read(path: Path, scan: Scan, roles: Roles) -> list[Structure]:
    structures = []
    for number, (title, centre, diameter) in enumerate(_marks(path), start=1):
        if (role := roles.of(title, path)).use != "ignore":
            require_within(scan, centre[None], path)
            structures.append(Structure(role, number, points=[centre], diameter_mm=diameter))
    return structures


def _marks(path: Path) -> list[tuple[Title, Array, float | None]]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_BYTES >> 20} MiB; keep only the lesions in it")
    with refusing_damage(path, KIND):
        content = _read_fcsv(path) if path.suffix.lower() == ".fcsv" else read_json(path)
        return [mark for each in content["markups"] for mark in _marks_of(Markup.model_validate(each), path)]


def _read_fcsv(path: Path) -> dict[str, list[dict[str, list[object]]]]:
    """slicerio passes over rows that it cannot place, and fills missing cells with zeros."""
    content = slicerio.read_markups_fcsv(str(path))
    rows = [line for line in path.read_text("utf-8-sig").splitlines() if line and not line.startswith("#")]
    if len(rows) != len(content["markups"][0]["controlPoints"]) or any(row.count(",") < 3 for row in rows):
        raise EOFError
    return content


def _marks_of(markup: Markup, path: Path) -> Iterator[tuple[Title, Array, float | None]]:
    unit = markup.coordinate_units
    millimetres = MILLIMETRES[unit if isinstance(unit, str) else unit[0]]
    to_lps = millimetres * np.array([-1, -1, 1] if markup.coordinate_system == "RAS" else [1, 1, 1])
    placed = [point for point in markup.control_points if point.position_status == "defined"]
    points = np.array([point.position for point in placed], float).reshape(-1, 3) * to_lps
    title = Title(markup.name, is_mark=True)
    if markup.type == "Fiducial":
        yield from ((Title(each.label, is_mark=True), point, None) for each, point in zip(placed, points, strict=True))
    elif markup.type == "Line" and len(points) == 2:
        yield title, points.mean(axis=0), float(np.linalg.norm(points[1] - points[0])) or None
    elif markup.type == "ROI" and markup.center and len(markup.size) == 3 and min(markup.size) > 0:
        yield title, markup.center * to_lps, float(np.cbrt(np.prod(markup.size))) * millimetres
    elif len(points):
        raise InputError(f"{path}: holds a markup that is no point, whole line or box; remove it, or draw a segment")
