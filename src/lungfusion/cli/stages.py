"""`lungfusion stage ...`: what dvc.yaml runs."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from lungfusion.cli.options import BundleName, RayAddress, Workers

app = typer.Typer(help="Run one stage of the pipeline. `dvc repro` calls these.", no_args_is_help=True)


@app.command()
def configure(params: Annotated[Path, typer.Argument()] = Path("params.yaml")) -> None:
    """Check params.yaml and its recipe, and write each stage's settings."""
    from lungfusion.pipeline.configure import configure

    configure(params)


@app.command()
def hash_weights() -> None:
    """Copy and hash each model's initial weights."""
    from lungfusion.pipeline.hash_weights import hash_weights

    hash_weights()


@app.command()
def prepare(data: Path, workers: Workers = None, ray_address: RayAddress = None) -> None:
    """Reduce the raw data to the store."""
    from lungfusion.pipeline.prepare import prepare

    prepare(data, workers, ray_address)


@app.command()
def split() -> None:
    """Split the store's patients."""
    from lungfusion.pipeline.split import split

    split()


def _run(stage: str, model: BundleName) -> None:
    from lungfusion.pipeline.layout import stage_module

    getattr(import_module(stage_module(stage, model.value)), stage)(model.value)


@app.command()
def train(model: BundleName) -> None:
    """Train every fold."""
    _run("train", model)


@app.command()
def calibrate(model: BundleName) -> None:
    """Compile each fold's weights, and fit a detector's threshold on validation patients."""
    _run("calibrate", model)


@app.command()
def evaluate(model: BundleName) -> None:
    """Score the test patients, and draw the plots."""
    _run("evaluate", model)


@app.command()
def package(model: BundleName) -> None:
    """Write the bundle, with its model card."""
    _run("package", model)
