"""Compile a trained bundle for inference."""

import logging
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from monai.transforms import Compose
from ruamel.yaml import YAML
from torch import Tensor, nn

from lungfusion.datasets.phantom import make_phantom
from lungfusion.detection.detector import Model
from lungfusion.detection.manifest import Manifest, packaged_files
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.detection.scoring import Looks
from lungfusion.errors import InputError
from lungfusion.files import atomic, clear_leftovers, hash_file, hash_values, read_json, read_versioned, write_json
from lungfusion.findings.reading import Search
from lungfusion.networks.classifier import Classifier
from lungfusion.packaging.model_card import Card
from lungfusion.scans.validation import to_hounsfield
from lungfusion.tables import XYZ
from lungfusion.tracking.lineage import LINEAGE_FORMAT
from lungfusion.training.bundles import build
from lungfusion.transforms.scans import InBatches, ReadViewsd

PARITY_TOLERANCE = 0.02


class _Method(nn.Module):
    """The exporter takes only a `forward`."""

    def __init__(self, network: Classifier, name: str) -> None:
        super().__init__()
        self.network, self.name = network, name

    def forward(self, image: Tensor) -> Tensor:
        return getattr(self.network, self.name)(image)


def build_package(
    *,
    bundle: Path,
    overrides: Mapping[str, Any],
    training: Path,
    point: OperatingPoint,
    metrics: dict[str, Any],
    card: Card,
    output: Path,
) -> Manifest:
    """`output` appears only once the compiled model has been seen to agree with the bundle's own configs."""
    lineage = read_versioned(training / "lineage.json", LINEAGE_FORMAT, "the training has not finished; run it again")
    if not (training / "model.pt").is_file() or hash_file(training / "model.pt") != lineage["weights_sha256"]:
        raise InputError(f"{training / 'model.pt'}: is not what the training wrote; train again")
    clear_leftovers(output.parent)
    with atomic(output) as package:
        shutil.copytree(bundle, package, ignore=shutil.ignore_patterns("models"))
        models = package / "models"
        models.mkdir()
        for name in ("model.pt", "lineage.json"):
            shutil.copyfile(training / name, models / name)
        for name in ("train", "inference"):
            _apply_overrides(package / "configs" / f"{name}.yaml", overrides)
        ids = ("network", "views", "looks", "preprocessing")
        network, views, looks, preprocessing = build(package, ["inference"], {"device": "cpu"}, *ids)
        described = {"kind": type(views).__name__, **asdict(views)}
        (evaluated,) = build(package, ["train"], {"initialize": []}, "looks")
        _require_same(
            {"network": network.settings, "views": described, "looks": looks}, lineage | {"looks": evaluated}, bundle
        )
        export_graphs(network.eval(), views.offsets.shape[:-1], looks, models)
        hashes = {name: hash_file(models / name) for name in packaged_files(looks)}
        manifest = Manifest(
            lineage["model"], network.settings, described, network.decision_names(), point, metrics, hashes, looks
        )
        manifest.write(package)
        _check_parity(package, network, preprocessing, bundle)
        _describe(package, manifest, lineage, card)
    return manifest


def _require_same(configured: Mapping[str, Any], lineage: Mapping[str, Any], bundle: Path) -> None:
    for key, settings in configured.items():
        if hash_values(settings) != hash_values(lineage[key]):
            raise InputError(f"{bundle}/configs/inference.yaml: its {key} is not as trained; copy it from train.yaml")


def _apply_overrides(path: Path, overrides: Mapping[str, Any]) -> None:
    """Write the overrides that this config has a place for into it, so that the package stands alone."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 200
    config = yaml.load(path)
    for key, value in overrides.items():
        *parents, leaf = key.split("::")
        if key.split("::")[0] in config:
            holder = config
            for parent in parents:
                holder = holder[parent]
            # To MONAI's YAML 1.1, 1e-05 is text; 0.00001 is a number to everyone.
            holder[leaf] = yaml.load(np.format_float_positional(value, trim="0")) if isinstance(value, float) else value
    if overrides:
        yaml.dump(config, path)


def export_graphs(network: Classifier, shape: torch.Size, looks: Looks, folder: Path) -> None:
    _export(_Method(network, "decisions"), shape, folder / "model.onnx")
    if looks.glance:
        _export(_Method(network, "glance"), shape, folder / "glance.onnx")


def _export(module: nn.Module, shape: torch.Size, path: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            (torch.zeros(2, *shape),),
            input_names=["image"],
            output_names=["pred"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path, external_data=False)


@torch.no_grad()
def _check_parity(package: Path, network: Classifier, preprocessing: Compose, bundle: Path) -> None:
    phantom, nodules = make_phantom(seed=0)
    upright = phantom.upright()
    scan = replace(upright, hu=to_hounsfield(upright.hu))
    search = Search(scan, None, pd.concat([nodules[XYZ], nodules[XYZ] + 9]))
    start = preprocessing.get_index_of_first(lambda step: isinstance(step, ReadViewsd)) or 0
    batch: Any = preprocessing({"scan": scan, "search": search}, start=start)
    model = Model(package, torch.device("cpu"))
    model.use_bfloat16 = False
    expected = InBatches(model.manifest.looks)(batch["image"], network).numpy()
    if not np.allclose(model.decisions(scan, search.points)[:, -1], expected[:, -1], atol=PARITY_TOLERANCE):
        raise InputError(
            f"{bundle}/configs/inference.yaml: the compiled model disagrees with it; a package applies only `views` "
            "and the network, so move any other transform of `preprocessing` into one of those"
        )


def _describe(package: Path, manifest: Manifest, lineage: dict[str, Any], card: Card) -> None:
    metadata = read_json(package / "configs" / "metadata.json")
    shape = manifest.build_views().offsets.shape[:-1]
    image = metadata["network_data_format"]["inputs"]["image"]
    if image["num_channels"] != shape[0]:
        image["channel_def"] = {str(channel): f"view {channel}" for channel in range(shape[0])}
    image |= {"num_channels": shape[0], "spatial_shape": list(shape[1:])}
    metadata["data_source"] = ", ".join(lineage["datasets"])
    metadata["eval_metrics"] = {key: manifest.metrics[key] for key in ("cpm", "auc")}
    write_json(package / "configs" / "metadata.json", metadata)
    (package / "docs" / "README.md").write_text(card.render(manifest, metadata, lineage), encoding="utf-8")
