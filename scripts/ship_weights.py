"""Make the pipeline's packages the shipped weights. The pipeline itself never touches those.

python scripts/ship_weights.py [OUTPUTS]
"""

import shutil
import sys
from pathlib import Path

from lungfusion.detection.manifest import read_manifest
from lungfusion.files import read_yaml
from lungfusion.locations import MODELS, shipped_root

if __name__ == "__main__":
    for model in MODELS:
        package = Path(sys.argv[1] if len(sys.argv) > 1 else "outputs", model, "package")
        bundle, version = shipped_root() / "bundles" / model, read_manifest(package).version
        for config in ("configs/train.yaml", "configs/scoring.yaml", "configs/inference.yaml"):
            if read_yaml(package / config) != read_yaml(bundle / config):
                sys.exit(f"{package / config}: differs from the bundle's, which must match the shipped weights")
        shutil.rmtree(bundle / "models")
        shutil.copytree(package / "models", bundle / "models")
        for name in ("configs/metadata.json", "docs/README.md"):
            shutil.copyfile(package / name, bundle / name)
        print(version)
