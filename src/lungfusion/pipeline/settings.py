"""Resolve params.yaml and its recipe into the settings of each stage, and refuse mistakes at once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from lungfusion.datasets.settings import PhantomSettings, Source
from lungfusion.datasets.splitting import SplitSettings
from lungfusion.errors import InputError, unknown_name
from lungfusion.files import read_yaml
from lungfusion.locations import BUNDLES
from lungfusion.pipeline.layout import STORE, bundle_folder
from lungfusion.pipeline.links import refuse_linked_folders
from lungfusion.settings import Settings

RECIPES = Path("configs/recipes")
SET_BY_THE_PIPELINE = ("bundle_root", "dataset_dir", "split_file", "fold", "output_dir")
MOVED = {
    "looks.glance": "scoring.prefilter",
    "looks.glance_cut": "scoring.prefilter_threshold",
    "looks.mirrors": "scoring.flip_averaging",
    "looks.mirror_cut": "scoring.flip_threshold",
    "network_def.glance": "network_def.prefilter",
}
FLOORS = {"epochs": 0, "steps_per_epoch": 0, "batch_size": 1, "learning_rate": 0, "val_interval": 0}
FLOORS |= {"scoring::candidates_per_scan": 0, "scoring::mass_threshold": 0}


class EvaluationSettings(Settings):
    fp_per_scan: float | None = Field(1.0, gt=0)
    """What the threshold aims at. With null it is a probability of one half."""
    candidates: Literal["finder", "listed"] = "finder"
    """What the threshold and the figures are for: raw scans, or the list of candidates that a source names."""
    min_patients: int = Field(5, ge=1)
    """Fine-tuned weights replace their parent only if this many validation patients have a nodule."""
    implanted_masses: int = Field(24, ge=3)
    """How many lesion_seg is tested on, in each fold."""
    protocol: str = "own"
    """The published protocol that the recipe follows, for `lungfusion compare`."""


class CardSettings(Settings):
    public_patients: bool = False
    """List the patients' IDs in the model card. Only for public data."""
    notes: str = ""


class Recipe(Settings):
    description: str
    sources: list[Source] = Field(min_length=1)
    split: SplitSettings = SplitSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    card: CardSettings = CardSettings()
    msh_cnn: dict[str, Any] = {}
    mfmpf: dict[str, Any] = {}
    lesion_seg: dict[str, Any] = {}
    train_outlines: bool = True
    """Train lesion_seg if the data has outlines. Otherwise the shipped one is used."""


def resolve(params_file: Path) -> Recipe:
    """The recipe, with the overrides of `params_file`."""
    params = read_yaml(params_file)
    if missing := [key for key in ("recipe", "data") if not params.get(key)]:
        raise InputError(f"{params_file}: needs a value for '{missing[0]}'")
    name, data = str(params.pop("recipe")), Path(str(params.pop("data")))
    for model in (model for model in BUNDLES if isinstance(params.get(model), dict)):
        _overrides(model, params[model])  # a misspelt key counts even where it is null
    recipe = Recipe.checked(_merged(read_recipe(name), _without_nulls(params)), f"{params_file} with recipe {name}")
    # A clone that has pulled the store needs no raw data.
    for source in recipe.sources if data.exists() or not STORE.exists() else ():
        _check_source(data, source, f"{params_file}: recipe {name}")
    refuse_linked_folders(data)
    return recipe


def read_recipe(name: str, descendants: tuple[str, ...] = ()) -> dict[str, Any]:
    known = sorted(path.stem for path in RECIPES.glob("*.yaml"))
    if name not in known:
        raise unknown_name("recipe", name, known)
    if name in descendants:
        raise InputError(f"{RECIPES / name}.yaml: extends itself; break the loop")
    recipe = read_yaml(RECIPES / f"{name}.yaml")
    parent = recipe.pop("extends", None)
    return _merged(read_recipe(parent, (*descendants, name)), recipe) if parent else recipe


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    return dict(base) | {
        key: _merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def _without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    """In params.yaml, null leaves the recipe's value."""
    return {k: _without_nulls(v) if isinstance(v, dict) else v for k, v in values.items() if v is not None}


def _check_source(data: Path, source: Source, origin: str) -> None:
    path = data / source.path
    if source.kind == "phantoms":
        if not path.is_file():
            raise InputError(f"{origin} trains a toy on phantoms, so `data` must be their settings file, not {data}")
        PhantomSettings.checked(read_yaml(path), path)
    elif not path.is_dir():
        raise InputError(f"{origin} reads {source.kind} from {path}, which is not a folder; set `data` to your data")
    if source.candidates != "finder" and (source.kind == "lidc") != (source.candidates == "marks"):
        raise InputError(f"{origin}: {source.kind} cannot take candidates from '{source.candidates}'; use 'finder'")


def train_overrides(recipe: Recipe, model: str) -> dict[str, Any]:
    return {key: value for key, value in _overrides(model, getattr(recipe, model)).items() if "scoring::" not in key}


def scoring_settings(recipe: Recipe, model: str) -> dict[str, Any]:
    overrides = _overrides(model, getattr(recipe, model))
    return {key: overrides.get(f"scoring::{key}", value) for key, value in _config(model, "scoring").items()}


def _config(model: str, name: str) -> dict[str, Any]:
    return read_yaml(bundle_folder(model) / "configs" / f"{name}.yaml")


def _overrides(model: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` as MONAI ids. MONAI itself would accept any misspelt key, and 'false' as true."""
    if fixed := set(changes) & set(SET_BY_THE_PIPELINE):
        raise InputError(f"{model}.{fixed.pop()} is set by the pipeline; remove it")
    for old, new in MOVED.items():
        section, key = old.split(".")
        if isinstance(changes.get(section), dict) and key in changes[section]:
            raise InputError(f"{model}.{old} is now {model}.{new}; rename it")
    overrides = _flattened(_config(model, "train") | {"scoring": _config(model, "scoring")}, changes, model)
    for key, floor in FLOORS.items():
        if key in overrides and overrides[key] <= floor:
            raise InputError(f"{model}.{key.replace('::', '.')}: must be above {floor}, not {overrides[key]}")
    return overrides


def _flattened(config: Mapping[str, Any], changes: Mapping[str, Any], where: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in changes.items():
        if key not in config:
            raise InputError(f"{where}: {unknown_name('key', str(key), config)}")
        default = config[key]
        if value is None:
            continue
        if key == "features":
            _check_features(value, f"{where}.{key}")
        if isinstance(default, dict) and isinstance(value, dict):
            flat |= {f"{key}::{inner}": leaf for inner, leaf in _flattened(default, value, f"{where}.{key}").items()}
        elif default is None or (isinstance(default, str) and default[:1] in "@$"):
            flat[key] = value
        else:
            try:
                flat[key] = TypeAdapter(type(default)).validate_python(value)
            except ValidationError as error:
                raise InputError(f"{where}.{key}: expected a value like {default!r}, not {value!r}") from error
    return flat


def _check_features(features: Any, where: str) -> None:
    from lungfusion.networks.mfmpf.filters import build_filter  # imports PyTorch, so only when it is needed

    try:
        for feature in features:
            build_filter(1, feature)
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(f"{where}: expected a list like [{{filter: log, sigma: 2.0}}] ({error})") from error
