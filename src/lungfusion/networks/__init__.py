"""The networks, in plain PyTorch."""

from lungfusion.public import import_on_use

PUBLIC = {
    "MSHCNN": "msh_cnn",
    "WithPrefilter": "msh_cnn",
    "MFMPF": "mfmpf.hierarchy",
    "LesionSeg": "lesion_seg",
    "BothNetworks": "lesion_seg",
    "pick_device": "devices",
    "with_weights": "weights",
}
__getattr__ = import_on_use(__name__, PUBLIC)
