"""What the bundles' train configs point at."""

from lungfusion.public import import_on_use

PUBLIC = {
    "DrawnBatches": "batches",
    "ScoredBatches": "batches",
    "batch_loader": "loading",
    "ReplayedStep": "replayed_step",
    "OnDevice": "engine_parts",
    "MixedPrecision": "engine_parts",
    "SummedCrossEntropy": "engine_parts",
    "CosineSchedule": "engine_parts",
    "HardNegativeMining": "engine_parts",
    "distribute": "engine_parts",
    "build_validator": "validation",
    "ranking_metric": "validation",
    "DrawnPatches": "patches",
    "PatchesOnDevice": "patches",
    "NewHosts": "patches",
    "OutlineLoss": "outline_loss",
    "build_outline_validator": "outline_validation",
    "build_optimizer": "optimizers",
    "FitFusionLevels": "fusion",
    "TrainingSession": "session",
}
__getattr__ = import_on_use(__name__, PUBLIC)
