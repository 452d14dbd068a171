"""Overlap of axis-aligned boxes. A box is a float row of x1, y1, x2, y2."""

import numpy as np

from wearable.messages import FloatArray


def compute_iou_matrix(boxes_a: FloatArray, boxes_b: FloatArray, margins: FloatArray | None = None) -> FloatArray:
    """Return the (N, M) intersection over union of `boxes_a` (N, 4) with `boxes_b` (M, 4).

    `margins` (N, 2) holds an x and a y margin for each row; both boxes of a pair are dilated by it on every side.
    """
    rows = boxes_a[:, None]
    dilation: FloatArray | int = 0 if margins is None else 2 * margins[:, None]
    intersection = _compute_intersection(rows, boxes_b, dilation)
    union = _compute_area(rows, dilation) + _compute_area(boxes_b, dilation) - intersection
    return np.asarray(intersection / (union + 1e-12))


def overlaps_any(box: FloatArray, other_boxes: FloatArray, min_fraction: float) -> bool:
    """Return whether `box` (4,) intersects one of `other_boxes` (N, 4) by over `min_fraction` of the smaller area."""
    smaller_areas = np.minimum(_compute_area(box), _compute_area(other_boxes))
    return bool((_compute_intersection(box, other_boxes) > min_fraction * smaller_areas).any())


def compute_overlap_fractions(boxes: FloatArray) -> FloatArray:
    """Return, for each of `boxes` (N, 4), the largest fraction of its area that it shares with one other box."""
    intersections = _compute_intersection(boxes[:, None], boxes)
    np.fill_diagonal(intersections, 0)
    return np.asarray(intersections.max(axis=1) / (_compute_area(boxes) + 1e-12))


def compute_sizes(boxes: FloatArray) -> FloatArray:
    """Return the (..., 2) widths and heights of `boxes` (..., 4)."""
    top_left = boxes[..., :2]
    bottom_right = boxes[..., 2:]
    return bottom_right - top_left


def _compute_area(boxes: FloatArray, dilation: FloatArray | int = 0) -> FloatArray:
    return np.asarray((compute_sizes(boxes) + dilation).prod(axis=-1))


def _compute_intersection(boxes_a: FloatArray, boxes_b: FloatArray, dilation: FloatArray | int = 0) -> FloatArray:
    top_left: FloatArray = np.maximum(boxes_a, boxes_b)[..., :2]
    bottom_right: FloatArray = np.minimum(boxes_a, boxes_b)[..., 2:]
    size = bottom_right - top_left + dilation
    return np.asarray(size.clip(0).prod(axis=-1))
