"""A package as an MLflow pyfunc model: scans in as bytes, one row a finding out."""

import json
import logging
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.pyfunc.model import PythonModel
from mlflow.types.schema import AnyType, ColSpec, Schema

from lungfusion.candidates.files import no_match
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import read_manifest
from lungfusion.detection.outcome import read_upload
from lungfusion.detection.saved_outliner import outliner_package
from lungfusion.errors import InputError
from lungfusion.findings.reading import FINDING_TYPES
from lungfusion.locations import OUTLINER, PACKAGE, copy_code
from lungfusion.parallel import hide_header_values
from lungfusion.scans.volume_files import SUFFIXES
from lungfusion.tables import XYZ, parse_table
from lungfusion.tracking.registry import PACKAGE_ARTIFACT

REQUIREMENTS = "mlflow torch monai openvino numpy scipy pandas SimpleITK nibabel pydicom filelock"
MAX_SCANS_PER_REQUEST = 16
INTERNAL_FAULT = "the model failed on this request; the server's log has the cause"
OUTPUT_TYPES = FINDING_TYPES | {"model_version": str}
SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "scan"), ColSpec("string", "filename"), ColSpec(AnyType(), "candidates", False)]),
    Schema([ColSpec({str: "string", float: "double", int: "long"}[kind], name) for name, kind in OUTPUT_TYPES.items()]),
)
refusals: ContextVar[list[str]] = ContextVar("refusals")
"""Where a server finds the cause of a refusal, free of the input that MLflow would quote."""


class NoduleFinder(PythonModel):
    _skip_type_hint_validation = True  # SIGNATURE says it all

    def load_context(self, context: Any) -> None:
        hide_header_values()
        self._detector = Detector.load(context.artifacts[PACKAGE_ARTIFACT], name="the model")

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            if not 0 < len(model_input) <= MAX_SCANS_PER_REQUEST:
                raise InputError(f"a request takes 1 to {MAX_SCANS_PER_REQUEST} scans; send that many")
            findings = pd.concat([self._findings(record) for record in model_input.to_dict("records")])
        except InputError as error:
            refusals.get([]).append(str(error))
            raise MlflowException.invalid_parameter_value(str(error)) from None
        except Exception:
            refusals.get([]).append(INTERNAL_FAULT)
            logging.getLogger(__name__).exception(INTERNAL_FAULT)
            raise
        return findings.assign(model_version=self._detector.manifest.version).reset_index(drop=True)

    def _findings(self, record: dict[str, Any]) -> pd.DataFrame:
        name = re.split(r"[/\\]", str(record["filename"]))[-1]
        suffix = next((suffix for suffix in (*SUFFIXES, ".zip", ".dcm") if name.lower().endswith(suffix)), None)
        if suffix is None or not isinstance(record["scan"], bytes | bytearray):
            raise InputError("`scan` must be a file's bytes, and `filename` end in .nii.gz, .nii, .mha, .nrrd or .zip")
        supplied = _candidates(record.get("candidates"))
        with TemporaryDirectory(prefix="lungfusion-") as folder:
            path = Path(folder, f"scan{suffix}")
            path.write_bytes(record["scan"])
            return self._read(path, name[: -len(suffix)], supplied)

    def _read(self, path: Path, name: str, supplied: pd.DataFrame | None) -> pd.DataFrame:
        found = []
        for outcome in read_upload(self._detector, path, name=name, supplied=supplied, max_scans=MAX_SCANS_PER_REQUEST):
            if outcome.record.status == "failed":
                raise InputError(f"scan: {outcome.record.reason}")
            found += [outcome.findings] if outcome.reading else []
        if not found:
            raise InputError(no_match("candidates"))
        return pd.concat(found)


def _candidates(value: Any) -> pd.DataFrame | None:
    """From CSV text, or a list of records or of [x, y, z]."""
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    try:
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = json.loads(value)
        if not isinstance(value, str):
            rows = list(value)
            value = pd.DataFrame(rows, columns=None if isinstance(rows[0], dict) else XYZ).to_csv(index=False)
    except (TypeError, ValueError, IndexError, AttributeError, RecursionError) as error:
        raise InputError("candidates: must be CSV text, or a list of records or of [x, y, z]") from error
    return parse_table(value, "candidates", XYZ, optional=["seriesuid"])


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
