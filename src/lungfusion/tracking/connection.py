"""Which MLflow store to use: the server in MLFLOW_TRACKING_URI, or the project's own SQLite file."""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from lungfusion.errors import InputError
from lungfusion.files import atomic
from lungfusion.locations import project_root, work_folder

EXPERIMENT = "lungfusion"
SERVER_LIBRARIES = ("boto3", "botocore", "psycopg2")
ARTIFACT_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
]

logging.getLogger("mlflow").setLevel(logging.WARNING)
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # it logs the traceback of errors that it raises
logging.getLogger("alembic").setLevel(logging.WARNING)
# MLflow would retry a server that has gone for several minutes a call.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")


def embedded_uri() -> str:
    return f"sqlite:///{project_root() / 'mlflow.db'}"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or embedded_uri()


def project_lock(name: str) -> FileLock:
    """Held by one process of this project at a time, and released if that process is killed."""
    work_folder().mkdir(exist_ok=True)
    return FileLock(work_folder(f"{name}.lock"))


def connect(uri: str | None = None) -> MlflowClient:
    uri = uri or tracking_uri()
    if uri == embedded_uri():
        with project_lock("mlflow"):
            _prepare_embedded(project_root())
    return MlflowClient(uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI") or uri)


def storage_fault(error: BaseException) -> str | None:
    """What to say if MLflow could not reach a team's S3 or PostgreSQL itself. It passes their errors on."""
    cause: BaseException | None = error
    while cause and not isinstance(error, InputError):
        if isinstance(cause, ModuleNotFoundError) and (cause.name or "").partition(".")[0] in SERVER_LIBRARIES:
            return f"MLflow's storage needs {cause.name}; install lungfusion with its `servers` extra"
        if type(cause).__module__.startswith("boto"):
            return f"S3 says: {' '.join(str(cause).split())[:200]}; check the AWS_ variables and MLFLOW_S3_ENDPOINT_URL"
        cause = cause.__cause__ or cause.__context__
    return None


def experiment_id(client: MlflowClient) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    with project_lock("mlflow"):
        if experiment := client.get_experiment_by_name(name):
            return experiment.experiment_id
        embedded = client.tracking_uri == embedded_uri()
        return client.create_experiment(name, str(project_root() / "mlruns" / name) if embedded else None)


def _prepare_embedded(root: Path) -> None:
    database = root / "mlflow.db"
    if not database.exists():
        # A schema whose creation was cut short cannot be opened or finished.
        with atomic(database) as partial:
            MlflowClient(f"sqlite:///{partial}").search_experiments()
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        _follow_move(connection, str(root / "mlruns"))


def _follow_move(connection: sqlite3.Connection, artifacts: str) -> None:
    """MLflow records absolute paths. Point those under the project's earlier `mlruns` at the present one."""
    connection.execute("CREATE TABLE IF NOT EXISTS lungfusion_location (artifacts TEXT)")
    (before,) = connection.execute("SELECT artifacts FROM lungfusion_location").fetchone() or (None,)
    if before == artifacts:
        return
    for table, column in ARTIFACT_COLUMNS if before else ():
        connection.execute(
            f"UPDATE {table} SET {column} = :now || substr({column}, length(:before) + 1) "
            f"WHERE substr({column}, 1, length(:before) + 1) = :before || '/'",
            {"now": artifacts, "before": before},
        )
    connection.execute("DELETE FROM lungfusion_location")
    connection.execute("INSERT INTO lungfusion_location VALUES (?)", (artifacts,))
