"""Lung nodule detection in chest CT. Research software, not a medical device.

>>> import lungfusion
>>> lungfusion.predict("scan.nii.gz", output="out").findings  # doctest: +SKIP
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lungfusion.detection.detector import load_model
    from lungfusion.detection.predict import predict
    from lungfusion.errors import InputError
    from lungfusion.scans.reader import read_scan

__version__ = "0.1.0"
__all__ = ["InputError", "load_model", "predict", "read_scan"]

# The libraries read these when they are imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("DVC_NO_ANALYTICS", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages spare PyTorch most of its page faults

_HOMES = {
    "InputError": "errors",
    "load_model": "detection.detector",
    "predict": "detection.predict",
    "read_scan": "scans.reader",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `lungfusion --help` loads nothing heavy."""
    if name not in _HOMES:
        raise AttributeError(f"module 'lungfusion' has no attribute '{name}'")
    return getattr(import_module(f"lungfusion.{_HOMES[name]}"), name)
