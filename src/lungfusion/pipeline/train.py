"""The train stage: the bundle's train config, once for each fold. With several GPUs, each trains a fold at a time."""

import shutil
from functools import partial
from pathlib import Path

import pandas as pd

from lungfusion.datasets.splits import REFIT, read_folds
from lungfusion.datasets.store import open_store
from lungfusion.files import read_yaml
from lungfusion.locations import OUTLINER
from lungfusion.networks.devices import usable_gpus
from lungfusion.parallel import parallel_map
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, bundle_folder, parent_folder, read_settings
from lungfusion.pipeline.overlap import require_unseen
from lungfusion.pipeline.parents import inherited_overrides, parent_lineage
from lungfusion.tables import read_table, write_table
from lungfusion.training.bundles import build


def train(model: str) -> None:
    folds = read_folds(SPLIT, store := open_store(STORE))
    if model != OUTLINER:  # its evaluation leaves such patients out
        require_unseen(
            model, store.select([each for fold in folds.values() for each in fold["test"]]), parent_lineage(model)
        )
    # DVC deletes this stage's output before a rerun, so finished folds stay resumable until all are done.
    finished = list(parallel_map(partial(train_fold, model, len(folds)), list(folds), workers=len(usable_gpus())))
    folder = OUTPUTS / model / "training"
    curves = pd.concat([read_table(folder / fold / "history.csv", ["epoch", "loss"]) for fold in folds])
    write_table(folder / "loss.csv", curves.astype(float).groupby("epoch", as_index=False).mean())
    for work in finished:
        shutil.rmtree(work)


def train_fold(model: str, trainings: int, fold: str) -> Path:
    """Returns the folder of its resumable work."""
    bundle, parent = bundle_folder(model), parent_folder(model)
    overrides = inherited_overrides(model) | read_settings("train", model)["overrides"]
    overrides |= {
        "dataset_dir": str(STORE),
        "split_file": str(SPLIT),
        "fold": fold,
        "output_dir": str(OUTPUTS / model / "training" / fold),
        "initial_weights": str(parent / "models" / "model.pt") if parent.is_dir() else None,
    }
    if fold == REFIT:  # it has more patients than a fold, and gets as many steps for each
        steps = (read_yaml(bundle / "configs" / "train.yaml") | overrides)["steps_per_epoch"]
        overrides["steps_per_epoch"] = round(steps * (trainings - 1) / (trainings - 2))
    (session,) = build(bundle, ["train"], overrides, "session")
    return session.run(keep_work=True)
