"""Find a model by the name that a user gives it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lungfusion.detection.detector import Detector
from lungfusion.errors import InputError
from lungfusion.locations import BUNDLES, DEFAULT_MODEL, MODELS, shipped_root


def load_model(model: str | Path = DEFAULT_MODEL, *, device: str = "auto") -> Detector:
    """Load "msh_cnn" or "mfmpf", a package's folder, or an MLflow URI such as "models:/msh_cnn@champion"."""
    with open_package(model) as package:
        return Detector.load(package, name=model, device=device)


@contextmanager
def open_package(model: str | Path) -> Iterator[Path]:
    """The folder of a package. One from a registry is deleted afterwards."""
    if model in BUNDLES:
        yield shipped_root() / "bundles" / model
    elif str(model).startswith(("models:/", "runs:/")):
        from lungfusion.tracking.registry import download_package

        with TemporaryDirectory(prefix="lungfusion-") as folder:
            yield download_package(str(model), Path(folder))
    elif Path(model).is_dir():
        yield Path(model)
    else:
        raise InputError(f"{model}: no such model; give {' or '.join(MODELS)}, a package's folder or a models:/ URI")
