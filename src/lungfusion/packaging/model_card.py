"""A package's `docs/README.md`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.files import hash_file
from lungfusion.locations import OUTLINER
from lungfusion.tracking.lineage import name_datasets

TEMPLATES = Environment(
    loader=PackageLoader("lungfusion.packaging", ""), undefined=StrictUndefined, keep_trailing_newline=True
)


@dataclass(frozen=True)
class Parent:
    """What a fine-tuned model's card keeps of the card before it."""

    name: str
    training_data: str = ""
    limits: str = ""
    is_public: bool = False

    @classmethod
    def read(cls, folder: Path) -> Self:
        """From a package, or a folder with bare weights in `models/`."""
        if not (folder / "models" / "manifest.json").is_file():
            return cls(f"weights {hash_file(folder / 'models' / 'model.pt')[:12]}")
        manifest, path = read_manifest(folder), folder / "docs" / "README.md"
        card = path.read_text("utf-8") if path.is_file() else ""
        sections = {title: text.strip() for title, text in re.findall(r"(?ms)^## ([^\n]+)\n(.*?)(?=^## |\Z)", card)}
        data, limits = (sections.get(title, "") for title in ("Training data", "Limits"))
        return cls(manifest.version, data, limits, manifest.public_patients)


@dataclass(frozen=True)
class Card:
    notes: str
    patients: list[str]
    is_public: bool
    """Whether the card may name the patients."""
    parent: Parent | None = None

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
            datasets=name_datasets(lineage.get("own_datasets", lineage["datasets"])),
        )


def with_remark(card: str, remark: str) -> str:
    """In bold, before the first section."""
    head, heading, rest = card.partition("\n## ")
    return f"{head}\n**{remark}**\n{heading}{rest}"
