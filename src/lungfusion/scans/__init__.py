"""Read and validate CT, map between voxels and millimetres, and sample views."""

from lungfusion.public import import_on_use

PUBLIC = {
    "NestedCubes": "views",
    "OrthogonalSlices": "views",
}
__getattr__ = import_on_use(__name__, PUBLIC)
