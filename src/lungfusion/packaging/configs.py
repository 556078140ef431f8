"""Edit a bundle's YAML configs, and keep their comments."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML


@contextmanager
def edited(path: Path) -> Iterator[Any]:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 200
    config = yaml.load(path)
    yield config
    yaml.dump(config, path)


def apply_overrides(path: Path, overrides: Mapping[str, Any]) -> None:
    """Write values under their MONAI ids, so that the config stands alone."""
    if not overrides:
        return
    with edited(path) as config:
        for key, value in overrides.items():
            *parents, leaf = key.split("::")
            holder = config
            for parent in parents:
                holder = holder[parent]
            # To MONAI's YAML 1.1, 1e-05 is text; 0.00001 is a number to everyone.
            holder[leaf] = YAML().load(np.format_float_positional(value, trim="0")) if type(value) is float else value
