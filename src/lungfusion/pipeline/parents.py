"""Find the weights that `initial_weights` names, and what a training takes over from them."""

from pathlib import Path
from typing import Any

from lungfusion.errors import InputError
from lungfusion.files import read_json, read_yaml
from lungfusion.locations import BUNDLES
from lungfusion.pipeline.layout import OUTPUTS, bundle_folder, parent_folder

REGISTERED = "models:/"
BESIDE_WEIGHTS = ("lineage.json", "manifest.json")


def find_parent(model: str, name: object) -> str:
    """A registered version's URI, or the path of a model.pt."""
    if str(name).startswith(REGISTERED):
        return _pinned(model, str(name))
    path = bundle_folder(str(name)) if name in BUNDLES else Path(str(name))
    if not (weights := path / "models" / "model.pt" if path.is_dir() else path).is_file():
        raise InputError(
            f"{model}.initial_weights: {name} is not a file or a package; give {model} for the shipped weights, a "
            f"package's folder, a model.pt, or a version such as models:/{model}/1"
        )
    if weights.resolve().is_relative_to((OUTPUTS / model).resolve()):
        raise InputError(f"{model}.initial_weights: the training would overwrite {name}; register it, or copy it away")
    return str(weights)


def parent_files(parent: str) -> list[Path]:
    """Those whose contents may change. A registered version's cannot."""
    if not parent or parent.startswith(REGISTERED):
        return []
    return [path for path in (Path(parent), *map(Path(parent).with_name, BESIDE_WEIGHTS)) if path.is_file()]


def _pinned(model: str, uri: str) -> str:
    name, _, version = uri.removeprefix(REGISTERED).rpartition("/")
    if name and version.isdecimal():
        return uri
    name, _, alias = uri.removeprefix(REGISTERED).partition("@")
    advice = f"a number, as in {REGISTERED}{model}/1"
    if alias:
        from lungfusion.tracking.registry import registry

        with registry(uri) as client:
            advice = f"{REGISTERED}{name}/{client.get_model_version_by_alias(name, alias).version}, which it is today"
    raise InputError(f"{model}.initial_weights: {uri} can change, and a commit must fix its parent; write {advice}")


def is_package(parent: Path) -> bool:
    return (parent / "models" / "manifest.json").is_file()


def parent_lineage(model: str) -> dict[str, Any]:
    """Empty without a parent, or if it does not say."""
    path = parent_folder(model) / "models" / "lineage.json"
    return read_json(path) if path.is_file() else {}


def inherited_overrides(model: str) -> dict[str, Any]:
    """Where the parent's network and views differ from the bundle's. A recipe's own overrides go on top."""
    lineage, config = parent_lineage(model), read_yaml(bundle_folder(model) / "configs" / "train.yaml")
    return {
        f"{section}::{key}": value
        for section, described in (("network_def", "network"), ("views", "views"))
        for key, value in lineage.get(described, {}).items()
        if (own := config.get(section, {}).get(key, value)) != value and not str(own).startswith(("$", "@"))
    }
