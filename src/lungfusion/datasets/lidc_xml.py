"""The marks in LIDC-IDRI's XML files."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

import numpy as np

from lungfusion.errors import InputError
from lungfusion.scans.scan import Array

MAX_XML_BYTES = 64 << 20


@dataclass(frozen=True)
class Contour:
    """Columns and rows around a nodule on one slice, or around a hole in it."""

    z: float
    included: bool
    pixels: tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Mark:
    """One reader's mark, in pixel columns and rows and in millimetres of z."""

    reader: int
    kind: Literal["nodule", "small_nodule", "non_nodule"]
    column: float
    row: float
    z: float
    voxels: float = 0.0
    contours: tuple[Contour, ...] = ()
    texture: int = 0
    calcification: int = 0
    """Ratings on LIDC's scales, or 0 where the reader gave none."""


def index_readings(files: Iterable[Path]) -> dict[str, Path]:
    """The file that holds each CT series' reading. A resubmitted or later file replaces an earlier one."""
    readings = []
    for path in files:
        header = _parse(path, header_only=True)
        # Radiograph reads spell the tag SeriesInstanceUID.
        if uid := (header.findtext("{*}SeriesInstanceUid") or "").strip():
            date = [header.findtext(f"{{*}}{tag}") or "" for tag in ("DateService", "TimeService")]
            readings.append(("resubmitted" in path.name, date, path, uid))
    return {uid: path for *_, path, uid in sorted(readings)}


def read_marks(path: Path) -> list[Mark]:
    """Every reader's marks. A session that repeats an earlier one counts once."""
    try:
        sessions = dict.fromkeys(_session_marks(session) for session in _parse(path).iterfind("{*}readingSession"))
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: a mark lacks a coordinate or has one that is no number; fetch it again") from error
    return [Mark(reader, *mark) for reader, marks in enumerate(sessions) for mark in marks]


def _parse(path: Path, *, header_only: bool = False) -> ElementTree.Element:
    if path.stat().st_size > MAX_XML_BYTES:
        raise InputError(f"{path}: over {MAX_XML_BYTES >> 20} MiB, so not a LIDC reading; move it away")
    try:
        with path.open("rb") as file:
            for _, element in ElementTree.iterparse(file):
                if header_only and element.tag.endswith("ResponseHeader"):
                    break
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not well-formed XML ({error}); fetch it again") from error
    return element


def _session_marks(session: ElementTree.Element) -> tuple[tuple, ...]:  # type: ignore[type-arg]
    marks = [_nodule(nodule) for nodule in session.iterfind("{*}unblindedReadNodule") if nodule.findall("{*}roi")]
    for mark in session.iterfind("{*}nonNodule"):
        marks.append(("non_nodule", *_points(mark, "locus").mean(axis=0), _number(mark, "imageZposition")))
    return tuple(marks)


def _nodule(nodule: ElementTree.Element) -> tuple:  # type: ignore[type-arg]
    rois = nodule.findall("{*}roi")
    outlines = [_points(roi, "edgeMap") for roi in rois]
    centres = np.array(
        [[*_centroid(outline), _number(roi, "imageZposition")] for outline, roi in zip(outlines, rois, strict=True)]
    )
    if max(map(len, outlines)) == 1:
        return ("small_nodule", *centres.mean(axis=0))
    included = np.array([(roi.findtext("{*}inclusion") or "").strip().upper() != "FALSE" for roi in rois])
    # An outline runs through the first pixels outside the nodule. By Pick's theorem, the pixels
    # strictly within it are its area less half of its own; those of a hole are its area plus half.
    areas, rims = np.array(
        [[abs(_cross(outline).sum()) / 2, len(np.unique(outline, axis=0)) / 2] for outline in outlines]
    ).T
    pixels = np.where(included, np.maximum(areas - rims + 1, 1), -(areas + rims + 1))
    if pixels.sum() <= 0:
        pixels = np.where(included | ~included.any(), np.abs(pixels), 0)
    contours = tuple(
        Contour(z, bool(is_included), tuple(map(tuple, outline.tolist())))
        for z, is_included, outline in zip(centres[:, 2], included, outlines, strict=True)
    )
    ratings = [(nodule.findtext(f".//{{*}}{tag}") or "").strip() for tag in ("texture", "calcification")]
    centre = np.average(centres, axis=0, weights=pixels)
    return ("nodule", *centre, pixels.sum(), contours, *(int(each) if each.isdecimal() else 0 for each in ratings))


def _cross(outline: Array) -> Array:
    following = np.roll(outline, -1, axis=0)
    return outline[:, 0] * following[:, 1] - following[:, 0] * outline[:, 1]


def _centroid(outline: Array) -> Array:
    cross = _cross(outline)
    if abs(cross.sum()) < 4:
        return outline.mean(axis=0)
    return cross @ (outline + np.roll(outline, -1, axis=0)) / (3 * cross.sum())


def _points(element: ElementTree.Element, tag: str) -> Array:
    points = [[_number(point, "xCoord"), _number(point, "yCoord")] for point in element.iterfind(f"{{*}}{tag}")]
    if not points:
        raise ValueError(f"no {tag}")
    return np.array(points)


def _number(element: ElementTree.Element, tag: str) -> float:
    value = float(element.findtext(f"{{*}}{tag}") or "")
    if not abs(value) < 1e6:
        raise ValueError(f"{tag} is out of range")
    return value
