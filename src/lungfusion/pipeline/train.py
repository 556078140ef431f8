"""The train stage: the bundle's train config, once for each fold."""

import shutil

import pandas as pd

from lungfusion.datasets.splits import REFIT, read_folds
from lungfusion.datasets.store import open_store
from lungfusion.files import read_yaml
from lungfusion.pipeline.layout import OUTPUTS, SPLIT, STORE, bundle_folder, read_settings
from lungfusion.tables import read_table, write_table
from lungfusion.training.bundles import build


def train(model: str) -> None:
    folder, bundle = OUTPUTS / model / "training", bundle_folder(model)
    folds = read_folds(SPLIT, open_store(STORE))
    finished, curves = [], []
    for fold in folds:
        overrides = read_settings("train", model)["overrides"]
        overrides |= {
            "dataset_dir": str(STORE),
            "split_file": str(SPLIT),
            "fold": fold,
            "output_dir": str(folder / fold),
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
