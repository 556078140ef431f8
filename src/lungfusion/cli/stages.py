"""`lungfusion stage ...`: what dvc.yaml runs."""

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
    """Hash each model's initial weights."""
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


@app.command()
def train(model: BundleName) -> None:
    """Train every fold."""
    from lungfusion.pipeline.train import train

    train(model.value)


@app.command()
def calibrate(model: BundleName) -> None:
    """Make each fold's weights a detector, and fit its threshold on validation patients."""
    from lungfusion.pipeline.calibrate import calibrate

    calibrate(model.value)


@app.command()
def evaluate(model: BundleName) -> None:
    """Score the test patients, and draw the plots."""
    from lungfusion.pipeline.evaluate import evaluate

    evaluate(model.value)


@app.command()
def package(model: BundleName) -> None:
    """Write the detector as a bundle, with its model card."""
    from lungfusion.pipeline.package import package

    package(model.value)
