"""The configure stage: write down, for each later stage, all that shapes its output besides earlier stages."""

from pathlib import Path
from typing import Any

from lungfusion.files import hash_values, read_yaml, write_json
from lungfusion.imports import hash_code, names_in
from lungfusion.locations import BUNDLES, OUTLINER
from lungfusion.pipeline.layout import LINKED, WEIGHT_LINKS, bundle_folder, stage_file, stage_module
from lungfusion.pipeline.links import link_to
from lungfusion.pipeline.parents import find_parent, parent_files
from lungfusion.pipeline.settings import Recipe, resolve, scoring_settings, train_overrides


def configure(params_file: Path) -> None:
    recipe = resolve(params_file)
    _write("prepare", "", {"sources": [source.model_dump() for source in recipe.sources]})
    _write("split", "", recipe.split.model_dump())
    parents = {model: _configure_model(model, recipe) for model in BUNDLES}
    files = {f"{model}-{path.name}": path for model, parent in parents.items() for path in parent_files(parent)}
    link_to(files, WEIGHT_LINKS)
    write_json(LINKED, parents)


def _configure_model(model: str, recipe: Recipe) -> str:
    """Returns where its starting weights are, if it has any."""
    overrides, config = train_overrides(recipe, model), read_yaml(bundle_folder(model) / "configs" / "train.yaml")
    parent = find_parent(model, name) if (name := (config | overrides)["initial_weights"]) else ""
    overrides.pop("initial_weights", None)  # later stages read hash_weights' copy, whatever its source was called
    network = names_in(config["network_def"])
    training: dict[str, Any] = {"overrides": overrides}
    calibration: dict[str, Any] = {"scoring": scoring_settings(recipe, model)}
    evaluation: dict[str, Any] = {"protocol": recipe.evaluation.protocol}
    if model == OUTLINER:
        training |= {"wanted": recipe.train_outlines}
        evaluation |= {"implanted_masses": recipe.evaluation.implanted_masses}
    else:
        calibration |= recipe.evaluation.model_dump(include={"fp_per_scan", "candidates", "min_patients"})
    _write("train", model, training, names_in([config, overrides]), config=hash_values(config))
    _write("calibrate", model, calibration, network)
    _write("evaluate", model, evaluation, network)
    _write(
        "package", model, {"overrides": overrides, "scoring": calibration["scoring"], "card": recipe.card.model_dump()}
    )
    return parent


def _write(stage: str, model: str, settings: dict[str, Any], names: list[str] | None = None, **hashes: Any) -> None:
    """`names` are what the stage's configs point at, beyond what its module imports."""
    code = hash_code([stage_module(stage, model), *(names or [])])
    write_json(stage_file(stage, model), {"settings": settings, **hashes, "code": code})
