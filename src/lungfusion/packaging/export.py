"""Write a package as a MONAI model-zoo bundle that runs without lungfusion installed."""

import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from monai.data import save_net_with_metadata

from lungfusion.detection.detector import open_package
from lungfusion.detection.manifest import read_manifest
from lungfusion.files import atomic, hash_file, read_json, read_yaml, require_empty, write_json
from lungfusion.locations import copy_code
from lungfusion.tracking.lineage import UNKNOWN_PATIENTS
from lungfusion.training.bundles import build

MAX_FILE_BYTES = 25 << 20
PUBLIC_PATIENTS_HEADING = "## Patients trained on"


def export(model: str, output: Path) -> tuple[Path, list[Path]]:
    """Returns the zip beside `output`, and any files too large for the zoo's repository."""
    output = output.resolve()
    archive = output.with_name(f"{output.name}.zip")
    require_empty(output)
    require_empty(archive)
    with open_package(model) as package, atomic(output) as bundle:
        shutil.copytree(package, bundle, ignore=shutil.ignore_patterns("lungfusion"), copy_function=shutil.copyfile)
        _withhold_patients(bundle)
        copy_code(bundle)
        # monai.bundle.load looks for JSON only.
        write_json(bundle / "configs" / "inference.json", read_yaml(bundle / "configs" / "inference.yaml"))
        (network,) = build(bundle, ["inference"], {"device": "cpu"}, "network")
        with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated, and the zoo requires it
            metadata = read_json(bundle / "configs" / "metadata.json")
            save_net_with_metadata(
                torch.jit.script(network.eval()), str(bundle / "models" / "model.ts"), meta_values=metadata
            )
    with atomic(archive) as partial:
        shutil.make_archive(str(partial.with_suffix("")), "zip", output.parent, output.name)
    return archive, [path for path in (output / "models").iterdir() if path.stat().st_size > MAX_FILE_BYTES]


def _withhold_patients(bundle: Path) -> None:
    """A short ID can be guessed from its hash, so those leave the team only where the card lists the IDs anyway."""
    manifest, path = read_manifest(bundle), bundle / "models" / "lineage.json"
    if PUBLIC_PATIENTS_HEADING not in (bundle / "docs" / "README.md").read_text(encoding="utf-8"):
        write_json(path, read_json(path) | {"seen": [], UNKNOWN_PATIENTS: True})
        replace(manifest, sha256=manifest.sha256 | {path.name: hash_file(path)}).write(bundle)
