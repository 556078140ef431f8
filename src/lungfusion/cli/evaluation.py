"""Commands that measure a model."""

from pathlib import Path
from typing import Annotated

import typer

from lungfusion.cli.options import MODEL_HELP, Device, Model, OutputFolder
from lungfusion.cli.output import print_notes, print_table
from lungfusion.locations import DEFAULT_MODEL

Data = Annotated[Path, typer.Argument(help="A folder of labelled scans, or a store.")]
SkipSeen = Annotated[bool, typer.Option("--skip-seen", help="Leave out the patients that a model has seen.")]
AllowUnknown = Annotated[
    bool, typer.Option("--allow-unknown-patients", help="Accept a model that does not say which patients it has seen.")
]
Readers = Annotated[int, typer.Option(min=1, envvar="LUNGFUSION_WORKERS", help="Processes that read the files.")]
COLUMNS = {"cpm": "CPM", "sensitivity": "sensitivity", "fp_per_scan": "false findings a scan"}


def evaluate(
    data: Data,
    output: OutputFolder,
    model: Annotated[
        list[str] | None,
        typer.Option("--model", "-m", help=f"{MODEL_HELP} Repeat it to compare others with the first."),
    ] = None,
    skip_seen: SkipSeen = False,
    allow_unknown_patients: AllowUnknown = False,
    device: Device = "auto",
    workers: Readers = 1,
) -> None:
    """Measure models on labelled scans. Writes metrics.json, groups.csv and report.html."""
    from lungfusion.assessment.evaluate import evaluate
    from lungfusion.assessment.result import counted, verdict, with_interval
    from lungfusion.networks.devices import describe_devices

    first = evaluate(
        data,
        output=output,
        model=model or DEFAULT_MODEL,
        skip_seen=skip_seen,
        allow_unknown_patients=allow_unknown_patients,
        device=device,
        workers=workers,
    ).metrics
    rows = [
        {"model": row["model"]} | {title: with_interval(row, key) for key, title in COLUMNS.items()}
        for row in (first, *first["compared"])
    ]
    print_table(rows)
    print("In brackets are 95% intervals, by patient.")
    for row in first["compared"]:
        said = {title: verdict(row["gains"], f"{key}_gain") for key, title in COLUMNS.items()}
        print(
            f"{row['model']} against the first: "
            + "; ".join(f"{title}, {word}" for title, word in said.items() if word)
        )
    print_notes(first["notes"])
    sample = f"{counted(first['lesions'], 'lesion')} in {counted(first['scans'], 'scan')}"
    print(f"{sample}, on {describe_devices(device)}; see {output / 'report.html'}")


def calibrate(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The new package's folder.")],
    model: Model = DEFAULT_MODEL,
    fp_per_scan: Annotated[float | None, typer.Option(help="Make at most this many false findings a scan.")] = None,
    sensitivity: Annotated[float | None, typer.Option(help="Or find at least this share of the lesions.")] = None,
    skip_seen: SkipSeen = False,
    allow_unknown_patients: AllowUnknown = False,
    device: Device = "auto",
    workers: Readers = 1,
) -> None:
    """Write a package with the same weights, and a threshold that was set on labelled scans."""
    from lungfusion.assessment.calibrate import calibrate
    from lungfusion.assessment.result import with_interval
    from lungfusion.networks.devices import describe_devices

    result = calibrate(
        data,
        output=output,
        model=model,
        fp_per_scan=fp_per_scan,
        sensitivity=sensitivity,
        skip_seen=skip_seen,
        allow_unknown_patients=allow_unknown_patients,
        device=device,
        workers=workers,
    )
    rows = [
        {"": stage, "threshold": f"{result[stage]['threshold']:.4g}"}
        | {title: with_interval(result[stage], key) for key, title in COLUMNS.items() if key != "cpm"}
        for stage in ("before", "after")
    ]
    print_table(rows)
    print_notes(result["notes"])
    print(f"{output} is {result['model']}; the scans were scored on {describe_devices(device)}.")
    print("These scans chose its threshold, so evaluate it on other patients.")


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
    print_notes(remarks)
    print(
        f"CPM {metrics['cpm']:.6f} (95%: {metrics['cpm_low']:.3f} to {metrics['cpm_high']:.3f}) "
        f"on {metrics['nodules']} nodules in {metrics['scans']} scans; see {output}"
    )


COMMANDS = (evaluate, calibrate, froc)
