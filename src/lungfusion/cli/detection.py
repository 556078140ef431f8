"""Commands on scans."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lungfusion.cli.options import Model, OutputFolder, RayAddress, Scans, Workers
from lungfusion.cli.output import fail, quiet_decoders
from lungfusion.locations import DEFAULT_MODEL


@quiet_decoders()
def predict(
    scans: Scans,
    output: OutputFolder,
    model: Model = DEFAULT_MODEL,
    candidates: Annotated[
        Path | None, typer.Option(help="Score these instead of the finder's: a CSV, or the MONAI detector's JSON.")
    ] = None,
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> None:
    """Find nodules and masses. Writes scores.csv and findings.csv, and each scan's report and outlines."""
    from lungfusion.detection.predict import predict

    result = predict(
        scans,
        output=output,
        model=model,
        candidates=candidates,
        workers=workers,
        ray_address=ray_address,
        raise_errors=False,
    )
    if len(result.scores) or not result.errors:
        print(f"{len(result.findings)} of {len(result.scores)} candidates are findings; see {output}")
        for seriesuid in result.unscored:
            print(f"note: {candidates} has no row for {seriesuid!r}, so it was not scored", file=sys.stderr)
    if result.errors:
        fail(result.errors)


@quiet_decoders()
def candidates(
    scans: Scans,
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file to write.")],
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> None:
    """List the finder's candidates, best first in each scan."""
    from lungfusion.candidates.listing import write_candidates

    count, errors = write_candidates(scans, output, workers=workers, ray_address=ray_address)
    if count or not errors:
        print(f"{count} candidates; see {output}")
    if errors:
        fail(errors)


COMMANDS = (predict, candidates)
