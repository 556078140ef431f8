"""Reduce every data set to the same tables and store, and split it by patient."""

from lungfusion.public import import_on_use

PUBLIC = {
    "open_store": "store",
    "keep_on_device": "resident",
    "select_part": "splits",
}
__getattr__ = import_on_use(__name__, PUBLIC)
