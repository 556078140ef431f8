"""Put a saved detector, its bundle's configs and its model card together."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.errors import InputError
from lungfusion.files import atomic, clear_leftovers, read_json, read_yaml, write_json
from lungfusion.packaging.configs import apply_overrides
from lungfusion.packaging.model_card import Card
from lungfusion.scans.views import build_views

READ_ONLY = [{"_target_": "lungfusion.transforms.LoadScand"}]


def build_package(
    *, bundle: Path, overrides: Mapping[str, Any], detector: Path, metrics: dict[str, Any], card: Card, output: Path
) -> Manifest:
    if read_yaml(bundle / "configs" / "inference.yaml")["preprocessing"]["transforms"] != READ_ONLY:
        raise InputError(
            f"{bundle}/configs/inference.yaml: `preprocessing` has a step that no other interface would take and that "
            "was never evaluated; move it into `views` or the network"
        )
    manifest = replace(read_manifest(detector), metrics=metrics, public_patients=bool(card.public_patients))
    clear_leftovers(output.parent)
    with atomic(output) as package:
        shutil.copytree(bundle, package, ignore=shutil.ignore_patterns("models"))
        shutil.copytree(detector / "models", package / "models", copy_function=shutil.copyfile)
        manifest.write(package)
        apply_overrides(package / "configs" / "train.yaml", overrides)
        apply_overrides(package / "configs" / "scoring.yaml", asdict(manifest.scoring))
        _describe(package, manifest, card)
    return manifest


def _describe(package: Path, manifest: Manifest, card: Card) -> None:
    metadata = read_json(package / "configs" / "metadata.json")
    lineage = read_json(package / "models" / "lineage.json")
    shape = build_views(manifest.views).offsets.shape[:-1]
    image = metadata["network_data_format"]["inputs"]["image"]
    if image["num_channels"] != shape[0]:
        image["channel_def"] = {str(channel): f"view {channel}" for channel in range(shape[0])}
    image |= {"num_channels": shape[0], "spatial_shape": list(shape[1:])}
    metadata["data_source"] = ", ".join(lineage["datasets"])
    metadata["eval_metrics"] = {key: manifest.metrics[key] for key in ("cpm", "auc")}
    write_json(package / "configs" / "metadata.json", metadata)
    (package / "docs" / "README.md").write_text(card.render(manifest, metadata, lineage), encoding="utf-8")
