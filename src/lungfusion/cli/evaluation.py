"""Commands that measure a model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lungfusion.cli.options import OutputFolder


def froc(
    submission: Annotated[Path, typer.Argument(help="seriesuid, coordX, coordY, coordZ, probability.")],
    annotations: Annotated[Path, typer.Option(help="The nodules, with diameter_mm.")],
    seriesuids: Annotated[Path, typer.Option(help="The scans that were read, one a line.")],
    output: OutputFolder,
    excluded: Annotated[Path | None, typer.Option(help="Findings on which a mark counts as nothing.")] = None,
) -> None:
    """Score marks by LUNA16's rules."""
    from lungfusion.evaluation.submission import score_submission

    metrics, remarks = score_submission(submission, annotations, excluded, seriesuids, output)
    for remark in remarks:
        print(f"note: {remark}", file=sys.stderr)
    print(
        f"CPM {metrics['cpm']:.6f} (95%: {metrics['cpm_low']:.3f} to {metrics['cpm_high']:.3f}) "
        f"on {metrics['nodules']} nodules in {metrics['scans']} scans; see {output}"
    )


COMMANDS = (froc,)
