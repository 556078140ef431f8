"""Lung nodule detection in chest CT. Research software, not a medical device.

>>> import lungfusion
>>> lungfusion.predict("scan.nii.gz", output="out").findings  # doctest: +SKIP
"""

import os
from typing import TYPE_CHECKING

from lungfusion.public import import_on_use

if TYPE_CHECKING:
    from lungfusion.assessment.calibrate import calibrate
    from lungfusion.assessment.evaluate import evaluate
    from lungfusion.batches.predict import predict
    from lungfusion.detection.loading import load_model
    from lungfusion.errors import InputError
    from lungfusion.monitoring.drift import drift
    from lungfusion.scans.reader import read_scan

__version__ = "0.2.0"
__all__ = ["InputError", "calibrate", "drift", "evaluate", "load_model", "predict", "read_scan"]

# The libraries read these when they are imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("DVC_NO_ANALYTICS", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own reserves a gigabyte for the smallest table
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages spare PyTorch most of its page faults

PUBLIC = {
    "InputError": "errors",
    "calibrate": "assessment.calibrate",
    "drift": "monitoring.drift",
    "evaluate": "assessment.evaluate",
    "load_model": "detection.loading",
    "predict": "batches.predict",
    "read_scan": "scans.reader",
}
__getattr__ = import_on_use(__name__, PUBLIC)
