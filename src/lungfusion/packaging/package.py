"""Put a saved detector or outliner, its bundle's configs and its model card together."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.errors import InputError
from lungfusion.files import atomic, clear_leftovers, read_json, read_yaml, write_json
from lungfusion.locations import OUTLINER
from lungfusion.packaging.configs import apply_overrides
from lungfusion.packaging.model_card import Card
from lungfusion.scans.views import Views, build_views
from lungfusion.tracking.lineage import name_datasets

READ_ONLY = [{"_target_": "lungfusion.transforms.LoadScand"}]


def build_package(
    *,
    bundle: Path,
    overrides: Mapping[str, Any],
    scoring: Mapping[str, Any],
    detector: Path,
    metrics: dict[str, Any],
    card: Card,
    output: Path,
) -> Manifest:
    if read_yaml(bundle / "configs" / "inference.yaml")["preprocessing"]["transforms"] != READ_ONLY:
        raise InputError(
            f"{bundle}/configs/inference.yaml: `preprocessing` has a step that no other interface would take and that "
            "was never evaluated; move it into `views` or the network"
        )
    # A fine-tuned model's lineage holds its parent's patients too.
    is_public = card.is_public and (card.parent is None or card.parent.is_public)
    manifest = replace(read_manifest(detector), metrics=metrics, public_patients=is_public)
    clear_leftovers(output.parent)
    with atomic(output) as package:
        shutil.copytree(bundle, package, ignore=shutil.ignore_patterns("models"))
        shutil.copytree(detector, package, copy_function=shutil.copyfile, dirs_exist_ok=True)
        manifest.write(package)
        apply_overrides(package / "configs" / "train.yaml", overrides)
        apply_overrides(package / "configs" / "scoring.yaml", scoring)
        _describe(package, manifest, card)
    return manifest


def _describe(package: Path, manifest: Manifest, card: Card) -> None:
    metadata = read_json(package / "configs" / "metadata.json")
    lineage = read_json(package / "models" / "lineage.json")
    metadata["data_source"] = name_datasets(lineage["datasets"])
    if manifest.name == OUTLINER:
        metadata["eval_metrics"] = {"dice": next(iter(manifest.metrics.values()))["real_nodules"]["dice"]}
    else:
        metadata["eval_metrics"] = {key: manifest.metrics[key] for key in ("cpm", "auc")}
        _describe_input(metadata["network_data_format"]["inputs"]["image"], build_views(manifest.views))
    write_json(package / "configs" / "metadata.json", metadata)
    (package / "docs" / "README.md").write_text(card.render(manifest, metadata, lineage), encoding="utf-8")


def _describe_input(image: dict[str, Any], views: Views) -> None:
    channels, *sides = views.offsets.shape[:-1]
    if image["num_channels"] != channels:
        image["channel_def"] = {str(channel): f"view {channel}" for channel in range(channels)}
    image |= {"num_channels": channels, "spatial_shape": sides}
