"""A packaged model, ready to score points in a scan."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from lungfusion.detection.engines import openvino_engines, torch_engines
from lungfusion.detection.manifest import read_manifest
from lungfusion.errors import InputError
from lungfusion.locations import DEFAULT_MODEL, MODELS, shipped_root
from lungfusion.networks.devices import has_fast_bfloat16, pick_device
from lungfusion.scans.sampler import read_views, window
from lungfusion.scans.scan import Array, Scan

BATCH_SIZE = {"cpu": 64, "cuda": 512}
RESCORE_ABOVE = 0.01
MAX_BFLOAT16_ERROR = 0.5  # in calibrated logits


class Model:
    """`manifest` describes it, and `views` are what it reads around a point."""

    def __init__(self, package: Path, device: torch.device | None = None) -> None:
        self.manifest = manifest = read_manifest(package)
        self.device = device = device or pick_device()
        self.views = manifest.build_views()
        on_cpu = device.type == "cpu"
        self.engines = openvino_engines(package, manifest) if on_cpu else torch_engines(package, manifest, device)

    @cached_property
    def use_bfloat16(self) -> bool:
        """What passes a glance would mostly be scored again in float32, so a second screen only costs time."""
        return has_fast_bfloat16(self.device) and not self.manifest.looks.glance

    def decisions(self, scan: Scan, points: Array) -> Array:
        """For points in LPS millimetres, the logits of each of the manifest's `decisions`. The last is final."""
        size = BATCH_SIZE[self.device.type]
        views = (
            window(read_views(scan, points[start : start + size], self.views, self.device), self.views.window_hu)
            for start in range(0, len(points), size)
        )
        batches = list(map(self.decide, views))
        return np.concatenate([np.empty((0, len(self.manifest.decisions)), np.float32), *batches])

    def score(self, scan: Scan, points: Array) -> Array:
        """The calibrated probability that each point is a nodule."""
        return self.manifest.operating_point.probability(self.decisions(scan, points)[:, -1])

    @torch.inference_mode()
    def decide(self, views: Tensor) -> Array:
        """`decisions`, for windowed views on the model's device."""
        network = self._rescored if self.use_bfloat16 else self.engines.exact
        logits = self.manifest.looks.decisions(views, self.engines.glance, network, len(self.manifest.decisions))
        return logits.cpu().numpy()

    def _rescored(self, views: Tensor) -> Tensor:
        """In bfloat16, and again in float32 for all that could matter."""
        logits, point = self.engines.bfloat16(views), self.manifest.operating_point
        negligible = point.probability(logits[:, -1].cpu().numpy()) <= min(RESCORE_ABOVE, point.threshold / 4)
        rows = torch.from_numpy(~negligible)
        rows[0] = True  # so that a processor whose bfloat16 strays is caught in every batch
        exact = self.engines.exact(views[rows])
        if not point.slope * (exact - logits[rows])[:, -1].abs().max() <= MAX_BFLOAT16_ERROR:
            return self.engines.exact(views)
        logits[rows] = exact
        return logits


def load_model(model: str | Path = DEFAULT_MODEL) -> Model:
    """Load "msh_cnn" or "mfmpf", a package's folder, or an MLflow URI such as "models:/msh_cnn@champion"."""
    with open_package(model) as package:
        return Model(package)


@contextmanager
def open_package(model: str | Path) -> Iterator[Path]:
    """The folder of a package. One from a registry is deleted afterwards."""
    if model in MODELS:
        yield shipped_root() / "bundles" / model
    elif str(model).startswith(("models:/", "runs:/")):
        from lungfusion.tracking.registry import download_package

        with TemporaryDirectory(prefix="lungfusion-") as folder:
            yield download_package(str(model), Path(folder))
    elif Path(model).is_dir():
        yield Path(model)
    else:
        raise InputError(f"{model}: no such model; give {' or '.join(MODELS)}, a package's folder or a models:/ URI")
