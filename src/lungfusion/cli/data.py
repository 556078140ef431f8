"""Commands on projects, data sets and results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lungfusion import __version__
from lungfusion.cli.output import print_table
from lungfusion.locations import project_root

if TYPE_CHECKING:
    from lungfusion.datasets.download import Plan

download = typer.Typer(help="Fetch a public data set from its publisher.", no_args_is_help=True)
Folder = Annotated[Path, typer.Option("--output", "-o", help="Where the data goes.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Accept the size and licence without a question.")]


def init(folder: Path) -> None:
    """Start a project, with git and DVC, in which `dvc repro` runs."""
    from lungfusion.pipeline.project import init_project

    committed = init_project(folder)
    print(f"Made {folder}. In it, {'' if committed else 'commit the staged files, then '}run `dvc repro`.")


def upgrade() -> None:
    """Bring a project's code, pipeline and bundles to the installed release."""
    from lungfusion.pipeline.project import upgrade_project

    upgrade_project(project_root())
    print(f"The project has lungfusion {__version__} now. See `git diff` for edits of yours to restore, then commit.")


def compare(csv: Annotated[Path | None, typer.Option("--output", "-o", help="Also write a CSV file.")] = None) -> None:
    """Put your evaluated MLflow runs beside the papers' figures."""
    from lungfusion.evaluation.papers import comparison_table
    from lungfusion.tables import write_table
    from lungfusion.tracking.evaluations import evaluated_runs

    table = comparison_table(evaluated_runs()).astype({"scans": "Int64", "nodules": "Int64"})
    print_table(table.to_dict("records"))
    if csv:
        write_table(csv, table)


@download.command()
def luna16(
    output: Folder = Path("data/luna16"),
    subset: Annotated[list[int] | None, typer.Option(help="Only this subset, 0 to 9; may be repeated.")] = None,
    yes: Yes = False,
) -> None:
    """LUNA16's scans, annotations and candidates."""
    from lungfusion.datasets.download import plan_luna16

    _confirm_and_run(plan_luna16(output, subset or range(10)), output, "luna16_finder", yes)


@download.command()
def lidc(
    output: Folder = Path("data/lidc"),
    patients: Annotated[int | None, typer.Option(min=1, help="Only the first so many.")] = None,
    yes: Yes = False,
) -> None:
    """LIDC-IDRI's CT series and its readers' XML."""
    from lungfusion.datasets.download import plan_lidc

    _confirm_and_run(plan_lidc(output, patients), output, "lidc", yes)


def _confirm_and_run(plan: Plan, output: Path, recipe: str, yes: bool) -> None:
    print(f"{plan.summary}\nSize: {plan.size / 1e9:.1f} GB\nLicence: {plan.licence}", flush=True)
    if not yes:
        typer.confirm(f"Download to {output}?", abort=True)
    plan.run()
    print(f"Done. In params.yaml, set `recipe: {recipe}` and `data: {output}`.")


COMMANDS = (init, upgrade, compare)
