"""The bearings of image columns, and selection of a free-space profile's columns by bearing."""

import numpy as np
from numpy.typing import NDArray

from wearable.walkway_messages import PROFILE_COLUMN_COUNT, FreeSpaceProfile


def compute_column_bearings_deg(column_count: int, half_width_tan: float) -> NDArray[np.float64]:
    """Return (column_count,): the bearing of the centre of each equally wide column of an image."""
    fractions = (np.arange(column_count) + 0.5) / column_count
    return np.asarray(np.degrees(np.arctan((2 * fractions - 1) * half_width_tan)))


def select_columns(profile: FreeSpaceProfile, bearing_deg: float, half_width_deg: float) -> NDArray[np.bool_]:
    """Return (PROFILE_COLUMN_COUNT,): the columns within `half_width_deg` of `bearing_deg` or of the nearest column."""
    bearings_deg = compute_column_bearings_deg(PROFILE_COLUMN_COUNT, profile.half_width_tan)
    offsets_deg = np.abs(bearings_deg - bearing_deg)
    return np.asarray(offsets_deg <= offsets_deg.min() + half_width_deg)
