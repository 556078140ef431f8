"""The `lungfusion` command. Each command imports what it needs, so that `--help` is instant."""

import atexit
import gc
import sqlite3
import sys

import typer

from lungfusion.cli import data, detection, evaluation, monitoring, registry, serving, stages
from lungfusion.cli.output import fail
from lungfusion.errors import InputError, root_cause
from lungfusion.parallel import hide_header_values

app = typer.Typer(
    help="Find lung nodules and masses in chest CT. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (detection, evaluation, data, registry, serving, monitoring):
    for command in module.COMMANDS:
        app.command()(command)
app.add_typer(data.download, name="download")
app.add_typer(stages.app, name="stage")


def _skip_last_collection() -> None:
    """It takes half a second. But Triton, which a training imports, would then print all its objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    hide_header_values()
    gc.set_threshold(100_000)  # the default spends half a second on collections while PyTorch is imported
    atexit.register(_skip_last_collection)
    try:
        app(prog_name="lungfusion")
    except Exception as error:
        cause = root_cause(error)
        if isinstance(cause, InputError):
            fail([str(cause)])
        if isinstance(cause, OSError):
            fail([f"{cause.filename or 'a file'}: {cause.strerror or cause}; check the path and the free disk space"])
        if isinstance(cause, sqlite3.OperationalError):
            fail([f"MLflow's database: {cause}; check its permissions and the free disk space"])
        raise
