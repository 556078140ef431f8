"""MONAI transforms for training and for inference."""

from lungfusion.public import import_on_use

PUBLIC = {
    "list_scans": "scans",
    "LoadScand": "scans",
    "ScanAndPath": "scans",
    "Detect": "scans",
    "SaveTablesd": "scans",
    "CropBlocksd": "sampling",
    "SampleViewsd": "sampling",
    "RandSampleSlicesd": "sampling",
    "Windowd": "sampling",
    "RandInsertNoduled": "insertion",
    "RandLimitFieldd": "augmentation",
    "RandMoveGridd": "augmentation",
    "RandScannerd": "augmentation",
    "RandPaperMoved": "augmentation",
    "RandPaperNoised": "augmentation",
}
__getattr__ = import_on_use(__name__, PUBLIC)
