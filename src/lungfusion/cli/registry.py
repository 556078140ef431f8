"""Commands that take a packaged model to production."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from lungfusion.cli.options import MODEL_HELP, OutputFolder
from lungfusion.cli.output import fail, print_notes, print_table, printable
from lungfusion.errors import InputError
from lungfusion.locations import MODELS, project_root

Reason = Annotated[str, typer.Option(help="Why; kept in the version's history.")]


def register(
    packages: Annotated[list[str] | None, typer.Argument(help=f"{MODEL_HELP} By default, the pipeline's.")] = None,
    name: Annotated[str | None, typer.Option(help="The registered name; by default the bundle's.")] = None,
) -> None:
    """Make each package a version in the MLflow registry."""
    from lungfusion.pipeline.committed import find_commit
    from lungfusion.registry.registration import register
    from lungfusion.registry.tags import PACKAGE_TAG

    packages = packages or [str(path) for name in MODELS for path in project_root().glob(f"outputs/{name}/package")]
    if not packages:
        raise InputError("outputs: holds no package; run `dvc repro` first, or name a package")
    for package in packages:
        version, new = register(package, name, find_commit)
        print(f"{version.tags[PACKAGE_TAG]} is {'now' if new else 'already'} models:/{version.name}/{version.version}")


def promote(
    name: str,
    version: Annotated[str | None, typer.Option(help="The challenger; by default the latest.")] = None,
    policy: Annotated[str, typer.Option(help="A name in configs/promotion, or a YAML file.")] = "default",
    data: Annotated[
        Path | None,
        typer.Option(
            "--data", "--store", help="Test on this labelled folder or store, not on the pipeline's patients."
        ),
    ] = None,
    reason: Reason = "",
    new_test_set: Annotated[bool, typer.Option("--new-test-set", help="Replace the frozen test set.")] = False,
) -> None:
    """Make a version the champion, if the policy holds on the frozen test patients."""
    from lungfusion.datasets.labelled_folder import open_labelled
    from lungfusion.pipeline.committed import find_commit
    from lungfusion.pipeline.promotion_inputs import held_out_patients, read_policy
    from lungfusion.registry.promotion import promote
    from lungfusion.tracking.patients import name_some

    with ExitStack() as opened:
        decision = promote(
            name,
            version,
            lambda: opened.enter_context(open_labelled(data)) if data else held_out_patients(),
            read_policy(policy),
            find_commit=find_commit,
            reason=reason,
            new_test_set=new_test_set,
        )
    versions, verdict = {"challenger": decision.challenger, "champion": decision.champion}, decision.verdict
    if decision.newer_scans:
        newer = f"scans that joined the test set after it was frozen are left out ({decision.newer_scans})"
        print_notes([f"{newer}; --new-test-set takes them in"])
    if verdict.figures:
        print_table([{"role": role, "version": versions[role], **row} for role, row in verdict.figures.items()])
    if verdict.refusals:
        named = [f"the patients that were seen are {name_some(verdict.seen)}"] if verdict.seen else []
        fail(verdict.refusals + named, "refused")
    print(f"{name} version {decision.challenger} is {'now' if verdict.figures else 'already'} the champion")


def rollback(name: str, reason: Reason = "") -> None:
    """Restore the previous champion."""
    from lungfusion.registry.promotion import rollback

    before, after = rollback(name, reason=reason)
    print(f"{name} version {after} is the champion again, in place of version {before}")


def models() -> None:
    """List the registered versions, their figures on the frozen test set, and each decision on them."""
    from lungfusion.registry.listing import list_models

    if not (listings := list_models()):
        print("No model is registered; run `lungfusion register`.")
    for listing in listings:
        print_table(listing.versions)
        if listing.test_set:
            print(f" The figures are the gate's, all on the frozen test set {listing.test_set}.")
        else:
            print(" There are no figures to compare until `lungfusion promote` has frozen a test set.")
        for decision in listing.decisions:
            print(f" {printable(decision)}")
        print()


def export(model: Annotated[str, typer.Argument(help=MODEL_HELP)], output: OutputFolder) -> None:
    """Write a MONAI model-zoo bundle, and its zip beside it."""
    from lungfusion.packaging.export import export

    archive, large = export(model, output)
    for path in large:
        print(f"note: {path} is over 25 MB; for the zoo, host it and list it in large_files.yml", file=sys.stderr)
    print(f"Wrote {output} and {archive}")


COMMANDS = (register, promote, rollback, models, export)
