"""The hash_weights stage."""

from pathlib import Path

from lungfusion.files import hash_file, read_json, write_json
from lungfusion.pipeline.layout import LINKED, OUTPUTS


def hash_weights() -> None:
    for model, paths in read_json(LINKED).items():
        write_json(OUTPUTS / "initial_weights" / f"{model}.json", [hash_file(Path(path)) for path in paths])
