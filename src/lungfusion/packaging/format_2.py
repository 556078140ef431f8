"""Rewrite a package of format 2, which release 0.1.0 wrote, in the present format."""

import re
import shutil
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from lungfusion.candidates.finder import RANKER
from lungfusion.detection.detector import Detector
from lungfusion.detection.format_2 import FORMAT_2_FILES
from lungfusion.files import read_json, write_json
from lungfusion.locations import shipped_root
from lungfusion.packaging.configs import apply_overrides, edited
from lungfusion.packaging.saving import save_detector

RENAMED = {"WithGlance": "WithPrefilter", "ApartLoss": "SummedCrossEntropy", "CutBlocksd": "CropBlocksd"}
PUBLIC_PACKAGES = ("scans", "datasets", "networks", "transforms", "training")


def upgrade_package(package: Path) -> None:
    """In place. Its train config keeps its own settings and transforms; the other configs hold none."""
    detector, configs, models = Detector.load(package), package / "configs", package / "models"
    present = shipped_root() / "bundles" / detector.manifest.name / "configs"
    for path in present.glob("*.yaml"):
        if path.name != "train.yaml":
            shutil.copyfile(path, configs / path.name)
    _upgrade_train_config(configs / "train.yaml")
    apply_overrides(configs / "scoring.yaml", asdict(detector.manifest.scoring))
    required = {key: value for key, value in read_json(present / "metadata.json").items() if "required" in key}
    write_json(configs / "metadata.json", read_json(configs / "metadata.json") | required)

    for name, earlier in FORMAT_2_FILES.items():
        if (models / earlier).exists():
            (models / earlier).rename(models / name)
    (models / "model.ts").unlink(missing_ok=True)
    shutil.copyfile(RANKER, models / "ranker.json")
    save_detector(detector, package)


def _upgrade_train_config(path: Path) -> None:
    with edited(path) as config:
        del config["looks"], config["session"]["handlers"]
        for holder, old, new in (("network_def", "glance", "prefilter"), ("session", "afterwards", "fit_fusion")):
            if old in config[holder]:
                config[holder][new] = config[holder].pop(old)
        if "fit_fusion" in config["session"]:  # fine-tuning keeps the parent's fusion levels
            config["session"]["fit_fusion"] = "$None if @initial_weights else @fusion::levels"
    path.write_text(re.sub(r"lungfusion(?:\.\w+)+", _public_name, path.read_text("utf-8")), "utf-8")


def _public_name(target: re.Match[str]) -> str:
    name = target[0].rpartition(".")[2]
    name = RENAMED.get(name, name)
    homes = [home for home in PUBLIC_PACKAGES if name in import_module(f"lungfusion.{home}").PUBLIC]
    return f"lungfusion.{homes[0]}.{name}" if homes else target[0]
