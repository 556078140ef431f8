"""A self-contained page for one scan: no script, and nothing to fetch."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from lungfusion import __version__
from lungfusion.findings.measurement import Outline
from lungfusion.findings.reading import Reading
from lungfusion.scans.sampler import read_views
from lungfusion.scans.scan import Array, Scan
from lungfusion.scans.views import OrthogonalSlices
from lungfusion.tables import XYZ

MAX_PICTURED = 30
LUNG_WINDOW_HU = (-1200, 300)
PLANES = OrthogonalSlices(depths=(0,), field=60.0, size=150)
PLANE_AXES = {  # the picture's right and down in x, y, z, and the letters at its left and top
    "Axial": ((1, 0, 0), (0, 1, 0), "R", "A"),
    "Coronal": ((1, 0, 0), (0, 0, -1), "R", "S"),
    "Sagittal": ((0, 1, 0), (0, 0, -1), "A", "S"),
}
TEMPLATES = Environment(loader=PackageLoader("lungfusion.reports", ""), autoescape=True, undefined=StrictUndefined)


def render_html(reading: Reading) -> str:
    scan = reading.scan
    findings: list[dict[str, Any]] = reading.findings.to_dict("records")
    for place, finding in enumerate(findings[:MAX_PICTURED]):
        finding["planes"] = _planes(scan, reading.outlines[place])
        finding["levels"] = _levels(reading.decisions.iloc[place])
    return TEMPLATES.get_template("report.html.jinja").render(
        scan=scan,
        model_version=reading.model_version,
        threshold=reading.threshold,
        scored=len(reading.scores),
        findings=findings,
        pictured=MAX_PICTURED,
        overviews=_overviews(reading),
        field=PLANES.field,
        version=__version__,
    )


def _picture(values: Array, low: float, high: float) -> str:
    grey = np.clip((values - low) * (255 / (high - low)), 0, 255).astype(np.uint8)
    content = io.BytesIO()
    Image.fromarray(grey).save(content, "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def _planes(scan: Scan, outline: Outline) -> list[dict[str, str]]:
    images = read_views(scan, outline.centre[None], PLANES)[0].numpy()
    return [
        {
            "name": name,
            "image": _picture(image, *LUNG_WINDOW_HU),
            "outline": " ".join(f"{x:.2f},{y:.2f}" for x, y in outline.section(np.array(right), np.array(down))),
            "left": left,
            "top": top,
        }
        for image, (name, (right, down, left, top)) in zip(images, PLANE_AXES.items(), strict=True)
    ]


def _overviews(reading: Reading) -> list[dict[str, Any]]:
    """The mean density through the chest from the front and from the feet, with a ring on each finding."""
    scan, lungs = reading.scan, reading.lungs
    if lungs:
        low, high = lungs.mask.bounds()
        scan = scan.around((low + high) / 2, (high - low) / 2)
    voxels = scan.world_to_voxel(reading.findings[XYZ].to_numpy(float))
    millimetres, extent = (voxels + 0.5) * scan.spacing, scan.size * scan.spacing
    front = np.minimum(scan.hu[::-1, ::3], 100).mean(axis=1, dtype=np.float32)
    below = np.minimum(scan.hu[len(scan.hu) // 5 :: 2], 100).mean(axis=0, dtype=np.float32)
    views = [
        ("From the front", front, extent[2], extent[2] - millimetres[:, 2]),
        ("From the feet", below, extent[1], millimetres[:, 1]),
    ]
    return [
        {
            "name": name,
            "image": _picture(image, image.min() - 30, image.max() + 30),
            "width": extent[0],
            "height": height,
            "marks": list(zip(millimetres[:, 0], down, reading.findings.diameter_mm, strict=True))[:MAX_PICTURED],
        }
        for name, image, height, down in views
    ]


def _levels(decisions: pd.Series) -> dict[str, Any] | None:
    """MFMPF's own, uncalibrated probabilities, by feature and perspective."""
    if len(decisions) == 1:
        return None
    said = 1 / (1 + np.exp(-decisions.astype(float)))
    features: dict[str, dict[str, Any]] = {}
    for name, probability in said.drop("final").items():
        level, feature, *rest = str(name).split("/")
        row = features.setdefault(feature, {"slice": {}, "perspective": {}})
        if level == "slice":
            row[level].setdefault(rest[0], []).append(probability)
        else:
            row[level] = row[level] | {rest[0]: probability} if rest else probability
    return {"features": features, "final": said["final"]}
