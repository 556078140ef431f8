"""Make the pipeline's packages the shipped weights. The pipeline itself never touches those.

python scripts/ship_weights.py [OUTPUTS]
"""

import shutil
import sys
from pathlib import Path

from lungfusion.inference.manifest import read_manifest
from lungfusion.locations import MODELS, shipped_root

if __name__ == "__main__":
    for model in MODELS:
        package = Path(sys.argv[1] if len(sys.argv) > 1 else "outputs", model, "package")
        bundle = shipped_root() / "bundles" / model
        print(read_manifest(package).version)
        shutil.rmtree(bundle / "models")
        for folder in ("configs", "docs", "models"):
            shutil.copytree(package / folder, bundle / folder, dirs_exist_ok=True)
