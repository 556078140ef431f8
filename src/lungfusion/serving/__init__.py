"""Answer scans with a detector: the server, over HTTP and DICOM, and MLflow's pyfunc model."""

from lungfusion.public import import_on_use

PUBLIC = {
    "NoduleFinder": "pyfunc",
}
__getattr__ = import_on_use(__name__, PUBLIC)
