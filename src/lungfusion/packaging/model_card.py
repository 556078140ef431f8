"""A package's `docs/README.md`."""

from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lungfusion.detection.manifest import Manifest
from lungfusion.locations import OUTLINER

TEMPLATES = Environment(
    loader=PackageLoader("lungfusion.packaging", ""), undefined=StrictUndefined, keep_trailing_newline=True
)


@dataclass(frozen=True)
class Card:
    notes: str
    patients: list[str]
    is_public: bool
    """Whether the card may name the patients."""

    def render(self, manifest: Manifest, metadata: dict[str, Any], lineage: dict[str, Any]) -> str:
        template = TEMPLATES.get_template(
            "outliner_card.md.jinja" if manifest.name == OUTLINER else "detector_card.md.jinja"
        )
        return template.render(
            layout="model_card.md.jinja",
            card=self,
            model=manifest,
            metrics=manifest.metrics,
            metadata=metadata,
            lineage=lineage,
        )
