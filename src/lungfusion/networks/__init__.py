"""The networks, in plain PyTorch."""

from lungfusion.public import import_on_use

PUBLIC = {
    "MSHCNN": "msh_cnn",
    "WithPrefilter": "msh_cnn",
    "MFMPF": "mfmpf.hierarchy",
    "pick_device": "devices",
    "with_weights": "weights",
}
__getattr__ = import_on_use(__name__, PUBLIC)
