"""Association of the thermal camera's objects with the visible camera's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import lap
import numpy as np

from wearable.config import ThermalSettings
from wearable.geometry.boxes import compute_sizes
from wearable.messages import FloatArray
from wearable.object_classes import ObjectClass

_MAX_HEIGHT_RATIO = 1.7
_TRUNCATED_HEIGHT_TOLERANCE = 2.5
"""The factor by which the log of `_MAX_HEIGHT_RATIO` is widened if either box is truncated."""
_CENTRE_TOLERANCE = (0.5, 0.3)
"""The allowed offset of the centres, as fractions of the larger width and the larger height."""
_MOUNT_TOLERANCE_RAD = math.radians(6)
"""Allows for mounting angles that were estimated by eye, and for a slightly wrong field of view."""
_GROUP_MISMATCH_COST = 9.0


@dataclass(frozen=True)
class AngularBoxes:
    edges: FloatArray
    """Shape (N, 4): left, bottom, right and top, in radians right of and above the camera's axis."""
    object_classes: Sequence[ObjectClass]
    has_full_height: Sequence[bool]
    """False where the image border truncates the top or the bottom."""

    def apply_mount_offset(self, mount: ThermalSettings) -> "AngularBoxes":
        """Return the thermal camera's boxes as the visible camera would see them. Parallax follows from box height."""
        class_heights_m = [object_class.height_m for object_class in self.object_classes]
        inverse_ranges = (self.edges[:, 3] - self.edges[:, 1]) / class_heights_m
        shifts = np.radians([mount.right_deg, mount.up_deg]) + np.outer(inverse_ranges, [mount.right_m, mount.up_m])
        return replace(self, edges=self.edges + np.tile(shifts, 2))


def compute_cost_matrix(boxes_a: AngularBoxes, boxes_b: AngularBoxes) -> FloatArray:
    """Return the (N, M) association costs. A pair may be the same object if its cost is below one."""
    edges_a = boxes_a.edges[:, None]
    edges_b = boxes_b.edges[None]
    sizes_a, sizes_b = (compute_sizes(edges).clip(1e-4) for edges in (edges_a, edges_b))
    edge_offsets = edges_a - edges_b
    low_offsets, high_offsets = np.split(edge_offsets, 2, axis=-1)
    centre_offsets = np.abs(low_offsets + high_offsets) / 2
    position_costs = centre_offsets / (np.maximum(sizes_a, sizes_b) * _CENTRE_TOLERANCE + _MOUNT_TOLERANCE_RAD)
    height_ratios = (sizes_a / sizes_b)[..., 1]
    height_costs = np.abs(np.log(height_ratios)) / math.log(_MAX_HEIGHT_RATIO)
    both_have_full_height = np.outer(boxes_a.has_full_height, boxes_b.has_full_height)
    height_costs = height_costs / np.where(both_have_full_height, 1, _TRUNCATED_HEIGHT_TOLERANCE)
    groups_a, groups_b = (
        np.array([object_class.group for object_class in boxes.object_classes], str) for boxes in (boxes_a, boxes_b)
    )
    costs = np.sqrt((position_costs**2).sum(axis=2) + height_costs**2)
    return np.asarray(np.where(groups_a[:, None] == groups_b, costs, _GROUP_MISMATCH_COST))


def solve_assignment(cost_matrix: FloatArray) -> list[tuple[int, int]]:
    """Return the matched (row, column) pairs. Squared costs keep a group in order when all of it is shifted."""
    if not cost_matrix.size:
        return []
    columns = lap.lapjv(cost_matrix**2, extend_cost=True, cost_limit=1.0)[1].tolist()
    return [(row, column) for row, column in enumerate(columns) if column >= 0]
