"""Commands that take a packaged model to production."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lungfusion.cli.options import MODEL_HELP, OutputFolder
from lungfusion.cli.output import fail, print_table
from lungfusion.errors import InputError
from lungfusion.locations import MODELS, project_root

Reason = Annotated[str, typer.Option(help="Why; kept in the version's history.")]


def register(
    packages: Annotated[list[str] | None, typer.Argument(help=f"{MODEL_HELP} By default, the pipeline's.")] = None,
    name: Annotated[str | None, typer.Option(help="The registered name; by default the bundle's.")] = None,
) -> None:
    """Make each package a version in the MLflow registry."""
    from lungfusion.registry.registration import PACKAGE_TAG, register

    packages = packages or [str(path) for name in MODELS for path in project_root().glob(f"outputs/{name}/package")]
    if not packages:
        raise InputError("outputs: holds no package; run `dvc repro` first, or name a package")
    for package in packages:
        version, new = register(package, name)
        print(f"{version.tags[PACKAGE_TAG]} is {'now' if new else 'already'} models:/{version.name}/{version.version}")


def promote(
    name: str,
    version: Annotated[str | None, typer.Option(help="The challenger; by default the latest.")] = None,
    policy: Annotated[str, typer.Option(help="A name in configs/promotion, or a YAML file.")] = "default",
    store: Annotated[
        Path | None, typer.Option(help="Test on all of this store, not on the pipeline's test patients.")
    ] = None,
    reason: Reason = "",
    new_test_set: Annotated[bool, typer.Option("--new-test-set", help="Replace the frozen test set.")] = False,
) -> None:
    """Make a version the champion, if the policy holds on the frozen test patients."""
    from lungfusion.pipeline.promotion_inputs import held_out_patients, read_policy
    from lungfusion.registry.promotion import promote

    rules = read_policy(policy)
    decision = promote(name, version, held_out_patients(store), rules, reason=reason, new_test_set=new_test_set)
    versions = {"challenger": decision.challenger, "champion": decision.champion}
    if figures := decision.verdict.figures:
        print_table([{"role": role, "version": versions[role], **row} for role, row in figures.items()])
    if decision.verdict.refusals:
        fail(decision.verdict.refusals, "refused")
    print(f"{name} version {decision.challenger} is {'now' if figures else 'already'} the champion")


def rollback(name: str, reason: Reason = "") -> None:
    """Restore the previous champion."""
    from lungfusion.registry.promotion import rollback

    before, after = rollback(name, reason=reason)
    print(f"{name} version {after} is the champion again, in place of version {before}")


def models() -> None:
    """List the registered versions, their aliases and their test figures."""
    from lungfusion.tracking.registry import list_versions

    if rows := list_versions():
        print_table(rows)
    else:
        print("No model is registered; run `lungfusion register`.")


def export(model: Annotated[str, typer.Argument(help=MODEL_HELP)], output: OutputFolder) -> None:
    """Write a MONAI model-zoo bundle, and its zip beside it."""
    from lungfusion.packaging.export import export

    archive, large = export(model, output)
    for path in large:
        print(f"note: {path} is over 25 MB; for the zoo, host it and list it in large_files.yml", file=sys.stderr)
    print(f"Wrote {output} and {archive}")


COMMANDS = (register, promote, rollback, models, export)
