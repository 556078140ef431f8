"""DICOM RT structure sets. pydicom reads their contours, and Matplotlib fills them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.path import Path as Polygon
from pydicom import Dataset

from lungfusion.datasets.labels.drawing import Structure, Summary, refusing_damage
from lungfusion.datasets.labels.placing import require_within
from lungfusion.datasets.labels.roles import Roles, Title
from lungfusion.datasets.labels.sections import Section, stacked
from lungfusion.errors import InputError
from lungfusion.scans.dicom_headers import read_header, text
from lungfusion.scans.scan import Array, Scan, Volume

KIND = "an RT structure set"
CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
FLAT_VOXELS = 0.2
EDGE_PIXELS = 0.02
AROUND = EDGE_PIXELS * np.array([[np.cos(turn), np.sin(turn)] for turn in (np.arange(8) + 0.5) * np.pi / 4])


def summarise(path: Path) -> Summary:
    with refusing_damage(path, KIND):
        header = read_header(path)
        series = [
            each
            for frame in header.get("ReferencedFrameOfReferenceSequence") or []
            for study in frame.get("RTReferencedStudySequence") or []
            for each in study.get("RTReferencedSeriesSequence") or []
        ]
        drawn = _contours(header)
        images = _images([contour for contours in drawn.values() for contour in contours]) or _images(series)
        titles = [title for region, title in _titles(header).items() if drawn.get(region)]
        # A planning system's template lists regions that nobody has drawn yet.
        return Summary(
            titles or [Title("background")], images, frozenset(text(each, "SeriesInstanceUID") for each in series)
        )


def frames_of_reference(path: Path) -> set[str]:
    return {text(region, "ReferencedFrameOfReferenceUID") for region in read_header(path).StructureSetROISequence}


def read(path: Path, scan: Scan, roles: Roles) -> list[Structure]:
    structures = []
    with refusing_damage(path, KIND):
        header = read_header(path)
        titles = _titles(header)
        for region, contours in _contours(header).items():
            if not contours or (role := roles.of(titles[region], path)).use == "ignore":
                continue
            shapes = defaultdict(list)
            for contour in contours:
                points = np.array(contour.ContourData, float).reshape(int(contour.NumberOfContourPoints), 3)
                require_within(scan, points, path)
                shapes["closed" if contour.ContourGeometricType in CLOSED else contour.ContourGeometricType].append(
                    points
                )
            if shapes.keys() - {"closed", "POINT"}:
                raise InputError(f"{path}: a lesion has an open contour; close it")
            mask = _filled(shapes["closed"], scan, path) if shapes["closed"] else None
            structures.append(Structure(role, region, mask, [point for points in shapes["POINT"] for point in points]))
    return structures


def _titles(header: Dataset) -> dict[int, Title]:
    """The observations follow the contours, so a truncated file lacks them."""
    kinds = {
        int(each.ReferencedROINumber): text(each, "RTROIInterpretedType") for each in header.RTROIObservationsSequence
    }
    return {
        int(region.ROINumber): Title(text(region, "ROIName"), kind=kinds.get(int(region.ROINumber), ""))
        for region in header.StructureSetROISequence
    }


def _contours(header: Dataset) -> dict[int, Sequence[Dataset]]:
    return {int(each.ReferencedROINumber): each.get("ContourSequence") or [] for each in header.ROIContourSequence}


def _images(holders: Sequence[Dataset]) -> frozenset[str]:
    images = (image for holder in holders for image in holder.get("ContourImageSequence") or [])
    return frozenset(text(image, "ReferencedSOPInstanceUID") for image in images)


def _filled(contours: Sequence[Array], scan: Scan, path: Path) -> Volume:
    contours = [scan.world_to_voxel(points) for points in contours]
    flat = np.flatnonzero(np.max([np.ptp(points, axis=0) for points in contours], axis=0) < FLAT_VOXELS)
    if not len(flat):
        raise InputError(f"{path}: its contours do not lie in the scan's slices; export it for this series")
    axis, in_plane = flat[-1], np.delete(np.arange(3), flat[-1])
    contours.sort(key=lambda points: points[0, axis])
    levels = np.array([points[:, axis].mean() for points in contours])
    sections = []
    for rows in np.split(np.arange(len(levels)), np.flatnonzero(np.diff(levels) > FLAT_VOXELS) + 1):
        corner = np.full(3, levels[rows].mean())
        corner[in_plane], pixels = _enclosed([contours[row][:, in_plane] for row in rows])
        sections.append(Section(scan.voxel_to_world(corner), pixels))
    return stacked(sections, scan.affine[:3, in_plane], scan, path)


def _enclosed(polygons: Sequence[Array]) -> tuple[Array, Array]:
    """The first column and row, and the pixels whose centres an odd number of polygons enclose, so that holes stay.

    Some tools trace through the centres of the outermost pixels, so a centre on an edge is inside.
    """
    corners = np.concatenate(polygons)
    low = np.floor(corners.min(axis=0)).astype(int)
    odd = np.zeros((len(AROUND), *(np.ceil(corners.max(axis=0)).astype(int) - low + 1)[::-1]), bool)
    for polygon in (polygon - low for polygon in polygons):
        (left, top), (right, bottom) = (
            np.floor(polygon.min(axis=0)).astype(int),
            np.ceil(polygon.max(axis=0)).astype(int),
        )
        box = odd[:, top : bottom + 1, left : right + 1]
        centres = np.indices(box.shape[1:]).reshape(2, -1).T[:, ::-1] + (left, top) + AROUND[:, None]
        box ^= Polygon(polygon).contains_points(centres.reshape(-1, 2)).reshape(box.shape)
    inside = np.asarray(odd.any(axis=0))
    on_centres = corners[np.abs(corners - np.rint(corners)).max(axis=1) < EDGE_PIXELS]
    for column, row in np.rint(on_centres if inside.any() or len(on_centres) else corners[:1]).astype(int) - low:
        inside[row, column] = True
    return low, inside
