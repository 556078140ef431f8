"""Write a package as a MONAI model-zoo bundle that runs without lungfusion installed."""

import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from monai.data import save_net_with_metadata

from lungfusion.detection.detector import Detector
from lungfusion.detection.loading import open_package
from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.detection.saved_outliner import load_outliner, outliner_package
from lungfusion.files import atomic, read_json, read_yaml, require_empty, write_json
from lungfusion.locations import OUTLINER, copy_code
from lungfusion.networks.weights import build_network, with_weights
from lungfusion.packaging.configs import apply_overrides
from lungfusion.packaging.copying import copy_package, with_version
from lungfusion.packaging.saving import carry_outliner
from lungfusion.tracking.lineage import UNKNOWN_PATIENTS
from lungfusion.tracking.patients import ROLE_KEYS

MAX_FILE_BYTES = 25 << 20


def export(model: str, output: Path) -> tuple[Path, list[Path]]:
    """Returns the zip beside `output`, and any files too large for the zoo's repository."""
    output = output.resolve()
    archive = output.with_name(f"{output.name}.zip")
    require_empty(output)
    require_empty(archive)
    with open_package(model) as package, atomic(output) as bundle:
        # The code that goes into the export must answer as the package's did.
        (load_outliner if read_manifest(package).name == OUTLINER else Detector.load)(package, name=model)
        source = read_manifest(package)
        copy_package(package, bundle)
        manifest = _withhold_patients(bundle)
        if manifest.name != OUTLINER:
            manifest = _with_outliner(bundle, manifest)
        card = bundle / "docs" / "README.md"
        text = with_version(card.read_text("utf-8"), manifest.version, f"exported from `{source.version}`")
        card.write_text(text, "utf-8")
        copy_code(bundle)
        _write_json_configs(bundle, manifest)
        network = with_weights(build_network(manifest.network), bundle / "models" / "model.pt")
        with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated, and the zoo requires it
            metadata = read_json(bundle / "configs" / "metadata.json")
            save_net_with_metadata(
                torch.jit.script(network.eval()), str(bundle / "models" / "model.ts"), meta_values=metadata
            )
    with atomic(archive) as partial:
        shutil.make_archive(str(partial.with_suffix("")), "zip", output.parent, output.name)
    return archive, [path for path in output.rglob("models/*") if path.stat().st_size > MAX_FILE_BYTES]


def _withhold_patients(package: Path) -> Manifest:
    """Unless they are public, since a short ID can be guessed from its hash, or from a part's digest and the data's."""
    manifest, path = read_manifest(package), package / "models" / "lineage.json"
    if not manifest.public_patients:
        withheld: dict[str, list[str]] = {key: [] for key in ROLE_KEYS.values()}
        write_json(path, read_json(path) | withheld | {"data_hash": "withheld", UNKNOWN_PATIENTS: True})
        (manifest := manifest.with_files(package)).write(package)
    return manifest


def _with_outliner(bundle: Path, manifest: Manifest) -> Manifest:
    """An export cannot fall back on the shipped one."""
    if manifest.outliner is None:
        carry_outliner(outliner_package(bundle, manifest), bundle)
    (manifest := replace(manifest, outliner=_withhold_patients(bundle / OUTLINER).version)).write(bundle)
    return manifest


def _write_json_configs(bundle: Path, manifest: Manifest) -> None:
    """`monai.bundle.load` reads only JSON, and builds `network_def` without being told where the bundle is."""
    settings, configs = dict(manifest.network), bundle / "configs"
    network_def = {"_target_": f"lungfusion.networks.{settings.pop('kind')}", **settings}
    apply_overrides(configs / "inference.yaml", {"network_def": network_def})
    for name in ("train", "inference"):
        write_json(configs / f"{name}.json", read_yaml(configs / f"{name}.yaml"))
