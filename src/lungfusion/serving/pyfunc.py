"""A package as an MLflow pyfunc model: scans in as bytes, one row a finding out."""

import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.pyfunc.model import PythonModel
from mlflow.types.schema import AnyType, ColSpec, Schema

from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import read_manifest
from lungfusion.detection.saved_outliner import outliner_package
from lungfusion.errors import InputError
from lungfusion.findings.reading import FINDING_TYPES
from lungfusion.locations import OUTLINER, PACKAGE, copy_code
from lungfusion.parallel import hide_header_values
from lungfusion.scratch import scratch_folder
from lungfusion.serving.uploads import answer_rows, read_scans
from lungfusion.tracking.registry import PACKAGE_ARTIFACT

REQUIREMENTS = "mlflow torch monai openvino numpy scipy pandas SimpleITK nibabel pydicom filelock"
OUTPUT_TYPES = FINDING_TYPES | {"model_version": str}
SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "scan"), ColSpec("string", "filename"), ColSpec(AnyType(), "candidates", False)]),
    Schema([ColSpec({str: "string", float: "double", int: "long"}[kind], name) for name, kind in OUTPUT_TYPES.items()]),
)


class NoduleFinder(PythonModel):
    _skip_type_hint_validation = True  # SIGNATURE says it all

    def load_context(self, context: Any) -> None:
        hide_header_values()
        self._detector = Detector.load(context.artifacts[PACKAGE_ARTIFACT], name="the model")

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        read, model_version = partial(read_scans, self._detector), self._detector.version
        try:
            with scratch_folder() as folder:
                predictions, answers = answer_rows(model_input, read, folder, model_version)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        for number, record in enumerate(answers.records, start=1):
            if record["cautions"]:  # a table of findings has no place for them
                logging.getLogger(__name__).warning("scan %d: %s", number, record["cautions"])
        return predictions


def pyfunc_arguments(package: Path, staging: Path) -> dict[str, Any]:
    """What `mlflow.pyfunc.save_model` and `log_model` need, copied clean into `staging`."""
    shutil.copytree(package, staging / PACKAGE_ARTIFACT)
    code, manifest = copy_code(staging), read_manifest(package)
    if manifest.outliner is None:  # the logged code looks for the shipped one where a wheel has it
        shutil.copytree(outliner_package(package, manifest) / "models", code / "project/bundles" / OUTLINER / "models")
    return {
        "python_model": str(PACKAGE / "serving" / "pyfunc_entry.py"),
        "artifacts": {PACKAGE_ARTIFACT: str(staging / PACKAGE_ARTIFACT)},
        "code_paths": [str(code)],
        "signature": SIGNATURE,
        "pip_requirements": [f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS.split()],
    }


@contextmanager
def without_example_warning() -> Iterator[None]:
    """An input example would put a whole scan in every model. Registration tries one instead."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example was not provided")
        yield
