"""Serve a package with MLflow's own scoring app."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import uvicorn
from mlflow.pyfunc import scoring_server

from lungfusion.detection.detector import Detector
from lungfusion.detection.loading import open_package
from lungfusion.serving.pyfunc import pyfunc_arguments, without_example_warning
from lungfusion.serving.request_limits import RequestLimits

SECONDS_TO_SCORE = 1800  # MLflow's timeout answers 504 but lets the work run on, which would free its slot too soon


def serve(model: str, *, host: str, port: int, max_request_mib: int, concurrency: int) -> None:
    os.environ.setdefault("MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT", str(SECONDS_TO_SCORE))
    with open_package(model) as package, TemporaryDirectory(prefix="lungfusion-") as staging, without_example_warning():
        version = Detector.load(package, name=model).manifest.version
        mlflow.pyfunc.save_model(
            Path(staging, "model"), **pyfunc_arguments(package, Path(staging)) | {"code_paths": None}
        )
        app = scoring_server.init(mlflow.pyfunc.load_model(str(Path(staging, "model"))))
    print(f"Serving {version} at http://{host}:{port}/invocations", flush=True)
    limited = RequestLimits(app, max_bytes=max_request_mib << 20, concurrency=concurrency)
    uvicorn.run(limited, host=host, port=port, log_level="warning")
