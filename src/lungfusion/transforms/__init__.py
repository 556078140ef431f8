"""MONAI transforms for training and for inference."""

from lungfusion.public import import_on_use

PUBLIC = {
    "ScanBatch": "scans",
    "LoadScand": "scans",
    "ScansAndJob": "scans",
    "Detect": "scans",
    "FindMasses": "scans",
    "SaveResultsd": "scans",
    "CropBlocksd": "sampling",
    "SampleViewsd": "sampling",
    "RandSampleSlicesd": "sampling",
    "Windowd": "sampling",
    "RandInsertNoduled": "insertion",
    "RandLimitFieldd": "augmentation",
    "RandMoveGridd": "augmentation",
    "RandThickSlicesd": "augmentation",
    "RandHazed": "augmentation",
    "RandScannerd": "augmentation",
    "RandPaperMoved": "augmentation",
    "RandPaperNoised": "augmentation",
    "RandChooseLesion": "lesion_choice",
    "RandCutChest": "lesion_cutting",
    "RandCutCube": "lesion_cutting",
    "ImplantLesions": "lesion_cutting",
    "RandTissues": "lesion_appearance",
    "RandOrgans": "lesion_appearance",
    "RandOpacities": "lesion_appearance",
    "RandAcquisition": "lesion_appearance",
}
__getattr__ = import_on_use(__name__, PUBLIC)
