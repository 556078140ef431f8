"""The grids on which lesion_seg sees a chest and a lesion. Training and inference both take them from here."""

import numpy as np
from torch import Tensor

from lungfusion.scans.scan import Array

SEARCH_PITCH_MM = 4.0
SEARCH_SHAPE = (1, 96, 72, 96)
"""HU, indexed [channel, k, j, i]: a field of 384 x 288 x 384 mm."""
CUBE_VOXELS = 32
CUBE_SHAPE = (2, CUBE_VOXELS, CUBE_VOXELS, CUBE_VOXELS)
"""HU around the prompt, and in every voxel of the second channel the pitch in millimetres."""
FINEST_PITCH_MM = 0.6
COARSEST_PITCH_MM = 8.0
LESION_VOXELS = 15  # across the ball of the lesion's volume
LONGEST_VOXELS = 24  # along the lesion's bounding box


def describe_grids() -> dict[str, float]:
    """For the lineage of weights, which fit no other grids."""
    return {"search_pitch_mm": SEARCH_PITCH_MM, "cube_voxels": CUBE_VOXELS, "lesion_voxels": LESION_VOXELS}


def cube_pitch(diameter_mm: float, extent_mm: float = 0.0) -> float:
    """The pitch at which a lesion fills about half of the cube's width, and a long one still fits."""
    pitch = max(diameter_mm / LESION_VOXELS, extent_mm / LONGEST_VOXELS)
    return float(np.clip(pitch, FINEST_PITCH_MM, COARSEST_PITCH_MM))


def cube_image(hu: Array, pitch_mm: float) -> Array:
    return np.stack([hu, np.full_like(hu, pitch_mm)])


def split_answer(answer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A batch of the outlining network's logits: of the cube's voxels, of the types, and of being a lesion."""
    count = CUBE_VOXELS**3
    return answer[:, :count].unflatten(1, CUBE_SHAPE[1:]), answer[:, count:-1], answer[:, -1]
