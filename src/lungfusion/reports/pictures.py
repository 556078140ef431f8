"""The page's pictures. Each is a plane of the scan's own voxels, which the browser scales and places."""

import base64
import io
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from lungfusion.findings.outline import Outline
from lungfusion.findings.reading import Reading
from lungfusion.scans.scan import Array, Scan
from lungfusion.tables import XYZ

Picture = dict[str, Any]
LUNG_WINDOW_HU = (-1200, 300)
MEDIASTINAL_WINDOW_HU = (-160, 240)
FIELD_PER_EXTENT = 1.3
FIELD_MARGIN_MM = 24.0
SCALE_BARS_MM = (1, 2, 5, 10, 20, 50)
BARE = {"outline": "", "axes": ""}
OVERVIEW_PLANES = 48  # through the chest, of which an overview is the mean


@dataclass(frozen=True)
class Plane:
    name: str
    right: int
    down: int
    """The axes, of x, y, z or of i, j, k, along which the picture runs. It runs down towards the feet."""
    left: str
    top: str

    def of(self, voxels: Array, index: int) -> Array:
        return np.moveaxis(voxels, self.right + self.down - 1, 0)[index]

    @property
    def across(self) -> int:
        return 3 - self.right - self.down

    def directions(self, scan: Scan) -> Array:
        """The picture's right and down in x, y, z: at a right angle, and within the plane even if it is tilted."""
        steps = scan.affine[:3, [self.right, self.down]]
        wanted = np.diag([1, 1, -1])[:, [self.right, self.down]]
        directions, lengths = np.linalg.qr(steps @ np.linalg.pinv(steps) @ wanted)
        return (directions * np.sign(np.diag(lengths))).T


AXIAL = Plane("Axial", 0, 1, "R", "A")
CORONAL = Plane("Coronal", 0, 2, "R", "S")
SAGITTAL = Plane("Sagittal", 1, 2, "A", "S")


def whole_slices(scan: Scan, outline: Outline) -> list[Picture]:
    """The slice on which the lesion is largest, in both windows."""
    middle = scan.voxel_to_world([*(scan.size[:2] - 1) / 2, outline.slice])
    field = float((scan.size * scan.spacing)[:2].max())
    lung, mediastinal = (
        _picture(scan, outline, AXIAL, middle, field, window, whole=True)
        for window in (LUNG_WINDOW_HU, MEDIASTINAL_WINDOW_HU)
    )
    # At this scale the lines cover a small lesion, so one picture leaves it to its ring.
    return [
        lung | {"name": "Lung window"},
        mediastinal | {"name": "Mediastinal window"} | (BARE if lung["ring"] else {}),
    ]


def close_ups(scan: Scan, outline: Outline) -> list[Picture]:
    """Three planes through the lesion, at one scale, and the axial one bare in the mediastinal window."""
    low, high = outline.mask.bounds()
    field = float(FIELD_PER_EXTENT * (high - low).max() + FIELD_MARGIN_MM)
    through = scan.first_voxel(outline.mask) + np.rint(outline.mask.world_to_voxel(outline.centre))
    through[2] = outline.slice
    pictures = []
    for plane, window in [*product((AXIAL, CORONAL, SAGITTAL), [LUNG_WINDOW_HU]), (AXIAL, MEDIASTINAL_WINDOW_HU)]:
        middle = scan.world_to_voxel((low + high) / 2)
        middle[plane.across] = through[plane.across]
        pictures.append(_picture(scan, outline, plane, scan.voxel_to_world(middle), field, window, whole=False))
    pictures[-1] |= {"name": "Axial, mediastinal window"} | BARE
    return pictures


def _picture(
    scan: Scan, outline: Outline, plane: Plane, middle: Array, field: float, window: tuple[int, int], *, whole: bool
) -> Picture:
    """A square of `field` millimetres. `matrix` leads there from the voxel indices, in which the rest is drawn."""
    axes, directions = [plane.right, plane.down], plane.directions(scan)
    centre = scan.world_to_voxel(middle)
    index, steps = round(centre[plane.across]), directions @ scan.affine[:3, axes]
    origin = field / 2 - steps @ centre[axes]
    reach = np.abs(np.linalg.inv(steps)).sum(axis=1) * field / 2 + 1
    (x, y), (x_end, y_end) = np.maximum(centre[axes] - reach, 0).astype(int), (centre[axes] + reach).astype(int) + 2
    hu = plane.of(scan.hu, index)[y:y_end, x:x_end]
    start = scan.first_voxel(outline.mask)
    section = plane.of(outline.mask.values, index - start[plane.across])
    lines = [scan.world_to_voxel(ends)[:, :2].ravel() for ends in (outline.long_axis, outline.short_axis)]
    ring = [*field / 2 + directions @ (outline.long_axis.mean(axis=0) - middle), outline.long_axis_mm / 2 + 8]
    return {
        "name": plane.name,
        "whole": whole,
        "field": round(field, 2),
        "matrix": " ".join(f"{value:.5f}" for value in [*steps.T.ravel(), *origin]),
        "image": _data_url(hu, *window, lossless=not whole),
        "x": x - 0.5,
        "y": y - 0.5,
        "columns": hu.shape[1],
        "rows": hu.shape[0],
        "outline": _edges(section, start[axes]),
        "axes": "".join("M{:.2f} {:.2f}L{:.2f} {:.2f}".format(*line) for line in lines) if plane is AXIAL else "",
        "ring": np.round(ring, 1).tolist() if whole and outline.long_axis_mm < field / 25 else None,
        "left": plane.left,
        "top": plane.top,
        "bar": max(bar for bar in SCALE_BARS_MM if bar <= max(field / 4, 1)),
    }


def _edges(section: Array, start: Array) -> str:
    """An SVG path between the pixels that are lesion and those that are not."""
    padded = np.pad(section, 1)
    sides = {"h": padded[1:, 1:-1] != padded[:-1, 1:-1], "v": padded[1:-1, 1:] != padded[1:-1, :-1]}
    return "".join(
        f"M{x} {y}{direction}1"
        for direction, differs in sides.items()
        for x, y in (np.argwhere(differs)[:, ::-1] + start - 0.5).tolist()
    )


def overviews(reading: Reading) -> list[Picture]:
    """The mean density through the chest from the front and from the feet, with each finding's place in them."""
    scan, lungs = reading.scan, reading.lungs
    if lungs:
        low, high = lungs.mask.bounds()
        scan = scan.around((low + high) / 2, (high - low) / 2)
    voxels = scan.world_to_voxel(reading.findings[XYZ].to_numpy(float))
    millimetres, extent = (voxels + 0.5) * scan.spacing, scan.size * scan.spacing
    _, row_step, slice_step = np.maximum(scan.size // OVERVIEW_PLANES, 1)
    front = np.minimum(scan.hu[::-1, ::row_step], 100).mean(axis=1, dtype=np.float32)
    below = np.minimum(scan.hu[len(scan.hu) // 5 :: slice_step], 100).mean(axis=0, dtype=np.float32)
    views = [
        ("From the front", front, extent[2], extent[2] - millimetres[:, 2]),
        ("From the feet", below, extent[1], millimetres[:, 1]),
    ]
    return [
        {
            "name": name,
            "image": _data_url(image, float(image.min()) - 30, float(image.max()) + 30, lossless=False),
            "width": extent[0],
            "height": height,
            "marks": np.column_stack([millimetres[:, 0], down]).round(1).tolist(),
        }
        for name, image, height, down in views
    ]


def _data_url(hu: Array, low: float, high: float, *, lossless: bool) -> str:
    """A whole slice as a PNG would be several times the size and the work."""
    grey = Image.fromarray(np.clip((hu - np.float32(low)) * np.float32(255 / (high - low)), 0, 255).astype(np.uint8))
    content, kind = io.BytesIO(), "png" if lossless else "jpeg"
    grey.save(content, kind, compress_level=3, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
