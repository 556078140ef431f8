"""Commands that watch a model at work."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lungfusion.cli.options import OutputFolder
from lungfusion.cli.output import fail, print_notes, print_table
from lungfusion.errors import InputError


def drift(
    records: Annotated[Path, typer.Argument(help="A server's state folder, or predict's output.")],
    output: OutputFolder,
    reference: Annotated[
        str | None,
        typer.Option(
            help="The output of evaluate, calibrate or predict, earlier audit files, or a calibrated model's URI. By "
            "default, what evaluate or calibrate left for this model."
        ),
    ] = None,
    last: Annotated[
        int | None,
        typer.Option(min=1, help="How many scans are recent; by default a server's last 50, or a whole batch."),
    ] = None,
) -> None:
    """Compare recent scans with a reference. Writes drift.json and report.html. Exits 1 on drift, and 2 on an error."""
    from lungfusion.monitoring.drift import drift
    from lungfusion.monitoring.fields import FIELDS

    try:
        result = drift(records, output=output, reference=reference, last=last)
    except (InputError, OSError) as error:
        fail([str(error)], status=2)
    print_table(
        [
            {"field": FIELDS[name].title, "": "moved" if row["moved"] else "", "what was seen": row["summary"]}
            for name, row in result["fields"].items()
        ]
    )
    print_notes(result["notes"])
    samples = f"{result['recent']['scans']} recent scans against {result['reference']['scans']} of the reference"
    print(f"{'Drift' if result['drift'] else 'No drift found'}: {samples}; see {output / 'report.html'}")
    sys.exit(1 if result["drift"] else 0)


COMMANDS = (drift,)
