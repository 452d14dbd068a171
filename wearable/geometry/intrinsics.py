"""Pinhole camera intrinsics."""

import math


def compute_focal_length(side_px: int, fov_deg: float) -> float:
    return side_px / 2 / math.tan(math.radians(fov_deg) / 2)
