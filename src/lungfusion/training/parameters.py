"""A training's settings, from its config with every override applied. They key resumable work, and go to MLflow."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from monai.bundle import ConfigParser

# The lineage holds hashes of what these name. The paths themselves do not shape the weights, and may name a person.
PATHS = ("bundle_root", "dataset_dir", "split_file", "output_dir", "initial_weights")


def running_config() -> dict[str, Any]:
    """The config whose objects are being built. MONAI gives them no way to ask, so its parser is found on the stack."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), ConfigParser):
        frame = frame.f_back
    if frame is None:
        raise RuntimeError("a TrainingSession must be built from a bundle's config")
    config = frame.f_locals["self"].get()
    return copy.deepcopy({key: value for key, value in config.items() if key not in (*PATHS, ConfigParser.meta_key)})


def flat_parameters(config: Mapping[str, Any]) -> dict[str, Any]:
    """Each setting under its dotted id. References, which only pass a setting on, are left out."""
    return {name: value for name, value in _leaves(config, ()) if not str(value).startswith("@")}


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _leaves(part, (*path, str(key)))
    else:
        yield ".".join(path), value
