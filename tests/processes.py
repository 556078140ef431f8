"""Real commands and servers, on loopback."""

import base64
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests
from ruamel.yaml import YAML

REPOSITORY = Path(__file__).parents[1]
TINY = {"epochs": 2, "steps_per_epoch": 3, "batch_size": 8}
LEARNS = {"epochs": 4, "steps_per_epoch": 25, "batch_size": 16, "learning_rate": 0.003}
FEW = {"scoring": {"candidates_per_scan": 60}}


def run(*command, cwd=None, status=0, **environment):
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=1200
    )
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-5000:]
    return result.stdout + result.stderr


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=180, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)


def use_of(process):
    """The resident memory and the CPU seconds of a process and its children."""
    memory = seconds = 0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            memory, seconds = memory + each.memory_info().rss, seconds + sum(each.cpu_times()[:4])
    return memory, seconds


@contextmanager
def background(*command, cwd=None, output=None, **environment):
    """A process that is killed, with its children, when the block ends."""
    streams = {"stdout": output, "stderr": output}
    command, environment = list(map(str, command)), os.environ | environment
    process = subprocess.Popen(command, cwd=cwd, env=environment, start_new_session=True, **streams)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def server(*command, cwd=None, **environment):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with background(*command, "--port", port, cwd=cwd, **environment) as process:

        def ready():
            assert process.poll() is None
            with suppress(requests.ConnectionError):
                return requests.get(f"{url}/health", timeout=30).ok

        wait_until(ready)
        yield url, process


def mlflow_server(folder):
    return server(
        *("mlflow", "server", "--backend-store-uri", f"sqlite:///{folder}/server.db", "--host", "127.0.0.1"),
        *("--artifacts-destination", folder / "artifacts", "--workers", "1", "--uvicorn-opts", "--log-level warning"),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    )


def invoke_record(path, filename=None, **fields):
    return {"scan": base64.b64encode(path.read_bytes()).decode(), "filename": filename or path.name, **fields}


def invoke(url, path, filename=None, **fields):
    record = invoke_record(path, filename, **fields)
    return requests.post(f"{url}/invocations", json={"dataframe_records": [record]}, timeout=600)


def set_params(project, **changes):
    yaml = YAML()
    params = yaml.load(project / "params.yaml")
    for key, value in changes.items():
        params[key] = dict(params.get(key) or {}) | value if isinstance(value, dict) else value
    yaml.dump(params, project / "params.yaml")


def new_project(folder, patients=8, **params):
    """A committed project whose pipeline takes a minute."""
    run("lungfusion", "init", folder)
    (folder / "configs/phantoms.yaml").write_text(f"patients: {patients}\nseed: 1\n")
    set_params(folder, sources=[{"kind": "phantoms", "found_per_scan": 60}])
    set_params(folder, **{"msh_cnn": TINY | FEW, "mfmpf": TINY | FEW | {"fusion_steps": 1}})
    set_params(folder, **params)
    run("git", "commit", "-am", "Shrink the demo", cwd=folder)
    return folder
