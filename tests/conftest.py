import math
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import settings

from lungfusion.cli.main import main
from lungfusion.datasets.phantom import make_phantom
from lungfusion.scans.validation import to_hounsfield

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.register_profile("fuzz", deadline=None, max_examples=2000, database=None)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

REAL_DATA = os.environ.get("LUNGFUSION_TEST_DATA") and Path(os.environ["LUNGFUSION_TEST_DATA"]).resolve()
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
for role in ("AUTHOR", "COMMITTER"):
    os.environ |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.org"}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # tests expect equal bytes from equal runs; `make gpu-check` tries the GPU
for variable in (
    "MLFLOW_TRACKING_URI",
    "MLFLOW_REGISTRY_URI",
    "LUNGFUSION_RAY_ADDRESS",
    "LUNGFUSION_TOKEN",
    "PYTHONPATH",
):
    os.environ.pop(variable, None)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def own_state_home(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("LUNGFUSION_TEST_DATA is not set")
    return REAL_DATA


@pytest.fixture(scope="session")
def phantom():
    """An upright chest, as the reader would return it, and its nodules."""
    scan, nodules = make_phantom(seed=7, index=1)
    scan = scan.upright()
    return replace(scan, hu=to_hounsfield(scan.hu), seriesuid="chest"), nodules


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def error(self):
        """The message of a refusal, which must be a single line."""
        assert self.status != 0
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process."""
    monkeypatch.setattr("lungfusion.parallel.SECONDS_BETWEEN_LOG_LINES", math.inf)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["lungfusion", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code or 0, *capsys.readouterr())

    return run
