"""Commands on scans."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lungfusion.cli.options import Device, Model, OutputFolder, RayAddress, Scans, Workers
from lungfusion.cli.output import fail
from lungfusion.files import as_text
from lungfusion.locations import DEFAULT_MODEL


def predict(
    scans: Scans,
    output: OutputFolder,
    model: Model = DEFAULT_MODEL,
    candidates: Annotated[
        Path | None, typer.Option(help="Score these instead of the finder's: a CSV, or the MONAI detector's JSON.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Report nodules above this probability, in place of the model's own threshold.")
    ] = None,
    device: Device = "auto",
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> None:
    """Find nodules and masses. Writes three tables and each scan's reports, and goes on where a run stopped."""
    from lungfusion.scans.decoder import start_decoder

    start_decoder()
    from lungfusion.batches.predict import run_batch
    from lungfusion.networks.devices import describe_devices

    batch = run_batch(
        scans,
        output,
        model=model,
        candidates=candidates,
        threshold=threshold,
        device=device,
        workers=workers,
        ray_address=ray_address,
    )
    records = [record for receipt in batch.receipts for record in receipt.records]
    if read := [record for record in records if record.status == "read"]:
        found, skipped = sum(each.findings or 0 for each in read), sum(each.status == "skipped" for each in records)
        counts = {"with cautions": sum(bool(each.cautions) for each in read), "skipped": skipped}
        notes = "".join(f", {count} {label}" for label, count in counts.items() if count)
        where = "the Ray cluster" if ray_address else describe_devices(device)
        print(
            f"{_counted(found, 'finding')} in {_counted(len(read), 'scan')}{notes}, on {where}; see {as_text(output)}"
        )
        for note in batch.notes:
            print(f"note: {note}", file=sys.stderr)
    if batch.errors:
        fail(batch.errors)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
