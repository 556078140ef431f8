"""What the training transforms pass on: a whole batch.

It starts as a dict with one entry a sample in each of `scan`, `point`, `frame` (the matrix from
grid offsets to millimetres), `label`, `row` (in the store's candidates, or -1), `is_crop` and
`diameter_mm` (of a nodule that the point is exactly centred on, else 0).
"""

from typing import Any

Batch = dict[str, Any]
