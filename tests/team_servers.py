"""A team's servers on loopback: PostgreSQL, an S3 server, and MLflow on both."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import boto3
import pytest
import requests
from processes import background, free_port, server, wait_until

BUCKET = "lungs"
AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextmanager
def postgresql():
    """Yields the address of an empty database."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    port, user = free_port(), "nobody" if os.getuid() == 0 else None  # it does not run as root
    with TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "--username", "mlflow", "--auth", "trust", "--encoding", "UTF8", "--locale", "C", "--no-sync")
        call("pg_ctl", "start", "--log", "log", "--options", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "--mode", "immediate")


@contextmanager
def s3_server():
    """Yields its address, and a client for its one bucket."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    def ready():
        with suppress(requests.ConnectionError):
            return requests.get(url, timeout=60).ok

    with background(sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port):
        wait_until(ready)
        client = boto3.client("s3", endpoint_url=url)
        client.create_bucket(Bucket=BUCKET)
        yield url, client


@contextmanager
def team_servers():
    """While they run, the environment points at them. Yields a function that lists the bucket under a prefix."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in AWS.items():
            patch.setenv(name, value)
        with postgresql() as database, s3_server() as (endpoint, s3):
            patch.setenv("MLFLOW_S3_ENDPOINT_URL", endpoint)
            with server(
                *("mlflow", "server", "--backend-store-uri", database, "--host", "127.0.0.1", "--workers", "1"),
                *("--artifacts-destination", f"s3://{BUCKET}/mlflow", "--uvicorn-opts", "--log-level warning"),
                MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
            ) as (url, _):
                patch.setenv("MLFLOW_TRACKING_URI", url)
                yield lambda prefix: [
                    each["Key"] for each in s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])
                ]
