"""Bring a model card up to date with a site's threshold."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from lungfusion.assessment.result import counted, with_interval
from lungfusion.detection.manifest import Manifest
from lungfusion.evaluation.targets import Target
from lungfusion.packaging.copying import with_version

TEMPLATES = Environment(loader=PackageLoader("lungfusion.assessment", ""), undefined=StrictUndefined)


def calibrated_card(card: str, manifest: Manifest) -> str:
    """With a section on this calibration, in place of an earlier one. The weights' own figures stay, marked as such."""
    calibration = manifest.metrics["calibration"]
    section = TEMPLATES.get_template("calibration.md.jinja").render(
        calibration, target=Target(**calibration["target"]), with_interval=with_interval, counted=counted
    )
    card = re.sub(r"(?ms)^## Calibration\n.*?(?=^## |\Z)", "", card)
    card = card.replace("at the threshold", "at the original threshold")
    card = re.sub(r"The threshold is (a probability of [\d.]+)\.", r"The original threshold was \1.", card)
    card = card.replace(", so this model refuses a scan that comes without any", "")
    head, heading, rest = card.partition("## Figures\n")
    return with_version(
        f"{head}{section}\n\n{heading}{rest}", manifest.version, f"calibrated from `{calibration['parent']}`"
    )
