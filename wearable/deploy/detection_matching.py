"""Compares the detections of two runs of one network."""

from collections.abc import Sequence

import numpy as np

from wearable.geometry.boxes import compute_iou_matrix
from wearable.messages import Detections, FloatArray

MATCH_IOU_THRESHOLD = 0.5
"""Non-maximum suppression may keep either of two near-equal boxes, so matches need not be exact."""


def match_detections(expected: Detections, actual: Detections) -> tuple[FloatArray, FloatArray]:
    """For each expected box, return the best IoU among actual boxes of its class, and the absolute score difference."""
    if not (len(expected) and len(actual)):
        return np.zeros(len(expected)), expected.scores
    is_same_class = np.array(expected.labels)[:, None] == np.array(actual.labels)
    iou_matrix = np.where(is_same_class, compute_iou_matrix(expected.boxes, actual.boxes), 0)
    best_ious = iou_matrix.max(axis=1)
    matched_scores = np.where(best_ious >= MATCH_IOU_THRESHOLD, actual.scores[iou_matrix.argmax(axis=1)], 0)
    return best_ious, np.abs(expected.scores - matched_scores)


def compute_recall(expected: Sequence[Detections], actual: Sequence[Detections]) -> float:
    """Return the fraction of expected boxes that are matched over all images, or 1 if none is expected."""
    best_ious = np.concatenate([match_detections(*pair)[0] for pair in zip(expected, actual, strict=True)])
    return float((best_ious >= MATCH_IOU_THRESHOLD).mean()) if len(best_ious) else 1.0
