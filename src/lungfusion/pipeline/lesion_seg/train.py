"""The train stage of lesion_seg, which data without outlines passes over."""

import pandas as pd

from lungfusion.datasets.store import open_store
from lungfusion.pipeline.layout import OUTPUTS, STORE, read_settings
from lungfusion.pipeline.train import train as train_folds
from lungfusion.tables import write_table


def train(model: str) -> None:
    if read_settings("train", model)["wanted"] and open_store(STORE).can_train_outlines:
        train_folds(model)
    else:
        print(
            f"{model}: not trained, since the recipe says so or too few patients have outlines; the shipped one is used"
        )
        write_table(OUTPUTS / model / "training" / "loss.csv", pd.DataFrame(columns=["epoch", "loss"]))
