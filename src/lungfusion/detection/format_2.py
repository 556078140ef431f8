"""Read the manifest of a package of format 2, which release 0.1.0 wrote."""

from pathlib import Path
from typing import Any

from lungfusion.files import hash_values, read_json

NETWORK_KINDS = {"msh_cnn": "MSHCNN", "mfmpf": "MFMPF"}
SCORING_NAMES = {
    "glance": "prefilter",
    "glance_cut": "prefilter_threshold",
    "mirrors": "flip_averaging",
    "mirror_cut": "flip_threshold",
}
FORMAT_2_FILES = {"prefilter.onnx": "glance.onnx"}
# That format holds no probe. These are the answers of that release's code, for the steps that need no weights.
PROBE = Path(__file__).with_name("format_2_probe.json")


def manifest_from_format_2(old: dict[str, Any]) -> dict[str, Any]:
    def renamed(settings: dict[str, Any]) -> dict[str, Any]:
        return {SCORING_NAMES.get(key, key): value for key, value in settings.items()}

    version = hash_values(old["sha256"], old["operating_point"], old["looks"])
    return {
        **{key: old[key] for key in ("name", "views", "decisions", "operating_point", "sha256", "format_version")},
        "network": {"kind": NETWORK_KINDS[old["name"]], **renamed(old["network"])},
        "scoring": renamed(old["looks"]),
        "metrics": renamed(old["metrics"]),
        "probe": read_json(PROBE),
        "registered_as": f"{old['name']}-{version[:12]}",
    }
