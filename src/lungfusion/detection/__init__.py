"""The detector: every step from a scan to its findings, and the package that saves it."""

from lungfusion.public import import_on_use

PUBLIC = {
    "Detector": "detector",
    "packaged_network": "manifest",
}
__getattr__ = import_on_use(__name__, PUBLIC)
