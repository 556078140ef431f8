"""The train stage: the bundle's train config, once for each fold."""

import shutil

import pandas as pd

from lungfusion.datasets.splits import REFIT, read_folds
from lungfusion.datasets.store import open_store
from lungfusion.files import read_yaml
from lungfusion.locations import OUTLINER
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, bundle_folder, parent_folder, read_settings
from lungfusion.pipeline.overlap import require_unseen
from lungfusion.pipeline.parents import inherited_overrides, parent_lineage
from lungfusion.tables import read_table, write_table
from lungfusion.training.bundles import build


def train(model: str) -> None:
    folder, bundle, parent = OUTPUTS / model / "training", bundle_folder(model), parent_folder(model)
    folds = read_folds(SPLIT, store := open_store(STORE))
    if model != OUTLINER:  # its evaluation leaves such patients out
        require_unseen(
            model, store.select([each for fold in folds.values() for each in fold["test"]]), parent_lineage(model)
        )
    finished, curves = [], []
    for fold in folds:
        overrides = inherited_overrides(model) | read_settings("train", model)["overrides"]
        overrides |= {
            "dataset_dir": str(STORE),
            "split_file": str(SPLIT),
            "fold": fold,
            "output_dir": str(folder / fold),
            "initial_weights": str(parent / "models" / "model.pt") if parent.is_dir() else None,
        }
        if fold == REFIT:  # it has more patients than a fold, and gets as many steps for each
            steps = (read_yaml(bundle / "configs" / "train.yaml") | overrides)["steps_per_epoch"]
            overrides["steps_per_epoch"] = round(steps * (len(folds) - 1) / (len(folds) - 2))
        (session,) = build(bundle, ["train"], overrides, "session")
        # DVC deletes this stage's output before a rerun, so finished folds stay resumable until all are done.
        finished.append(session.run(keep_work=True))
        curves.append(read_table(folder / fold / "history.csv", ["epoch", "loss"]))
    write_table(folder / "loss.csv", pd.concat(curves).astype(float).groupby("epoch", as_index=False).mean())
    for work in finished:
        shutil.rmtree(work)
