"""The validation that picks a classifier's best epoch."""

import torch
from ignite.metrics import EpochMetric
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from monai.transforms import Compose
from sklearn.metrics import average_precision_score, roc_auc_score

from lungfusion.datasets.resident import Resident
from lungfusion.datasets.store import Store
from lungfusion.scans.views import Views
from lungfusion.training.batches import ScoredBatches
from lungfusion.training.engine_parts import OnDevice
from lungfusion.training.loading import batch_loader
from lungfusion.transforms.sampling import CropBlocksd, SampleViewsd, Windowd


def build_validator(
    *,
    patients: Store,
    views: Views,
    network: torch.nn.Module,
    inferer: Inferer,
    batch_size: int,
    max_negatives: int,
    resident: Resident | None = None,
) -> SupervisedEvaluator | None:
    """Its key metric is average precision. The candidates are read as a detector reads them, without augmentation."""
    device, loading = next(network.parameters()).device, Compose([CropBlocksd(views, resident)])
    batches = ScoredBatches(
        store=patients, views=views, transform=loading, batch_size=batch_size, max_negatives=max_negatives
    )
    if len(set(batches.labels)) < 2:
        return None
    return SupervisedEvaluator(
        device=device,
        val_data_loader=batch_loader(batches, device),
        prepare_batch=OnDevice(Compose([SampleViewsd(views), Windowd(views)]), resident),
        network=network,
        inferer=inferer,
        key_val_metric={"val_average_precision": ranking_metric("average_precision")},
        additional_metrics={"val_auc": ranking_metric("auc")},
        decollate=False,
    )


def ranking_metric(name: str) -> EpochMetric:
    """The "auc" or the "average_precision" of the mean of a network's logits."""
    score = {"auc": roc_auc_score, "average_precision": average_precision_score}[name]
    return EpochMetric(
        lambda logits, labels: float(score(labels.cpu(), logits.cpu())),
        lambda output: (output["pred"].mean(dim=1), output["label"][:, 0]),
        check_compute_fn=False,
    )
