"""Make the pipeline's packages the shipped weights. The pipeline itself never touches those.

python scripts/ship_weights.py BUNDLE... [--outputs OUTPUTS]
"""

import argparse
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from lungfusion.detection.manifest import read_manifest
from lungfusion.files import read_yaml
from lungfusion.locations import BUNDLES, OUTLINER, shipped_root


def ship(package: Path, bundle: Path) -> None:
    for config in ("configs/train.yaml", "configs/scoring.yaml", "configs/inference.yaml"):
        if read_yaml(package / config) != read_yaml(bundle / config):
            sys.exit(f"{package / config}: differs from the bundle's, which must match the shipped weights")
    manifest = read_manifest(package)
    shutil.rmtree(bundle / "models", ignore_errors=True)
    shutil.copytree(package / "models", bundle / "models")
    shutil.copyfile(package / "configs/metadata.json", bundle / "configs/metadata.json")
    # The shipped detectors share the shipped outliner, so that a wheel holds it once.
    (shipped := replace(manifest, outliner=None)).write(bundle)
    card = (package / "docs/README.md").read_text().replace(manifest.version, shipped.version)
    (bundle / "docs/README.md").write_text(card.replace(f"in the folder `{OUTLINER}`", "for these figures"))
    print(shipped.version)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+", choices=BUNDLES)
    parser.add_argument("--outputs", type=Path, default=Path("outputs"))
    arguments = parser.parse_args()
    for name in arguments.bundles:
        ship(arguments.outputs / name / "package", shipped_root() / "bundles" / name)
