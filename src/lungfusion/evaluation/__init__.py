"""FROC, classification metrics, calibration and plots."""

from lungfusion.public import import_on_use

PUBLIC = {
    "score_part": "part",
}
__getattr__ = import_on_use(__name__, PUBLIC)
