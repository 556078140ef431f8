"""A package's `docs/README.md`."""

from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lungfusion.detection.manifest import Manifest

TEMPLATES = Environment(
    loader=PackageLoader("lungfusion.packaging", ""), undefined=StrictUndefined, keep_trailing_newline=True
)


@dataclass(frozen=True)
class Card:
    notes: str
    patient_count: int
    public_patients: list[str]

    def render(self, manifest: Manifest, metadata: dict[str, Any], lineage: dict[str, Any]) -> str:
        template = TEMPLATES.get_template("model_card.md.jinja")
        return template.render(card=self, model=manifest, metrics=manifest.metrics, metadata=metadata, lineage=lineage)
