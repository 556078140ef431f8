"""The parts of a scan's record that are watched for drift."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Field:
    title: str
    kind: Literal["name", "number", "probability"]
    unit: str = ""
    decimals: int = 6
    """Values that agree to these are one value, however a file or a processor rounded them."""
    settings: tuple[str, ...] = ()
    """What two records must have in common for their values to be comparable."""

    def comparable(self, value: Any) -> Any:
        return value if self.kind == "name" else round(value, self.decimals)


FIELDS = {
    "maker": Field("Maker", "name"),
    "kernel": Field("Kernel", "name"),
    "thickness_mm": Field("Slice thickness", "number", " mm", decimals=3),
    "noise_hu": Field("Noise", "number", " HU"),
    "lung_volume_ml": Field("Lung volume", "number", " ml"),
    "top_probability": Field("Highest probability", "probability", settings=("model",)),
    "findings": Field("Number of findings", "number", settings=("model", "threshold")),
}
