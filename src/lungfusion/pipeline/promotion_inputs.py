"""Find a promotion's policy and test patients in the project."""

from pathlib import Path

from lungfusion.datasets.splits import read_folds
from lungfusion.datasets.store import Store, open_store
from lungfusion.errors import InputError, unknown_name
from lungfusion.files import read_yaml
from lungfusion.locations import project_root, shipped_root
from lungfusion.pipeline.layout import SPLIT, STORE
from lungfusion.registry.gate import Policy


def read_policy(name: str) -> Policy:
    known = {
        path.stem: path for root in (shipped_root(), project_root()) for path in root.glob("configs/promotion/*.yaml")
    }
    path = known.get(name, Path(name))
    if not path.is_file():
        raise unknown_name("policy", name, known)
    return Policy.checked(read_yaml(path), path)


def held_out_patients() -> Store:
    if not (project_root() / SPLIT).is_file():
        raise InputError(f"{SPLIT}: not found; give --data with a labelled folder to test on, or run `dvc repro` first")
    store = open_store(project_root() / STORE)
    first, *others = read_folds(project_root() / SPLIT, store).values()
    if others:
        raise InputError(f"{SPLIT}: cross-validation holds no patient out; give --data with other patients")
    return store.select(first["test"])
