"""Answer requests with a detector: MLflow's pyfunc model, and the HTTP server."""

from lungfusion.public import import_on_use

PUBLIC = {
    "NoduleFinder": "pyfunc",
}
__getattr__ = import_on_use(__name__, PUBLIC)
