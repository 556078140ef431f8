"""A self-contained page for one scan: no script, and nothing to fetch."""

from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from lungfusion import __version__
from lungfusion.findings.reading import Reading, nodule_or_mass
from lungfusion.reports.pictures import close_ups, overviews, whole_slices
from lungfusion.scans.lesion import MASS_MM
from lungfusion.scans.scan import Scan

PICTURED_BEST = 20
PICTURED_LARGEST = 10  # of the rest, so that no mass is lost among hundreds of surer nodules
TEMPLATES = Environment(loader=PackageLoader("lungfusion.reports", ""), autoescape=True, undefined=StrictUndefined)


def render_html(reading: Reading) -> str:
    scan = reading.scan
    findings: list[dict[str, Any]] = reading.findings.to_dict("records")
    for finding in findings:
        words = f"{finding['type'].replace('_', '-')} {nodule_or_mass(finding['long_axis_mm'])}"
        finding |= {"words": words, "slices": []}
    rest = sorted(range(PICTURED_BEST, len(findings)), key=lambda place: -findings[place]["long_axis_mm"])
    for place in [*range(len(findings))[:PICTURED_BEST], *rest[:PICTURED_LARGEST]]:
        findings[place] |= {
            "slices": whole_slices(scan, reading.outlines[place]),
            "close_ups": close_ups(scan, reading.outlines[place]),
            "levels": _levels(reading.decisions.iloc[place]),
        }
    return TEMPLATES.get_template("report.html.jinja").render(
        scan=scan,
        study=_study(scan),
        model_version=reading.model_version,
        threshold=reading.threshold,
        cautions=reading.cautions,
        scored=len(reading.scores),
        findings=findings,
        overviews=overviews(reading),
        mass_mm=MASS_MM,
        version=__version__,
    )


def _study(scan: Scan) -> dict[str, str] | None:
    """What finds the images in a PACS. The page does not name the patient."""
    if not scan.dicom_frames:
        return None
    from lungfusion.reports.headers import patient_and_study

    header = patient_and_study(scan.dicom_frames[0].header)
    date, series = str(header.StudyDate), (header.get("SeriesNumber"), header.get("SeriesDescription"))
    return {
        "date": date and f"{date[:4]}-{date[4:6]}-{date[6:]}",
        "accession": str(header.AccessionNumber),
        "series": ", ".join(str(part) for part in series if part not in (None, "")),
    }


def _levels(decisions: pd.Series) -> dict[str, Any] | None:
    """MFMPF's own, uncalibrated probabilities, by feature and perspective. The search for masses has none."""
    decisions = decisions[decisions.index.str.match("final$|(slice|perspective|volume)/")]
    if len(decisions) <= 1 or decisions.isna().any():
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
