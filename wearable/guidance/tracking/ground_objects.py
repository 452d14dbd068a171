"""Ground-plane ranging of objects that lie on the ground, such as potholes.

The height of such an object's box says little about its range. The depression of its near edge does: the angle from
there up to the horizon is that of an upright object as tall as the camera is high. The tracker follows that instead.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wearable.geometry.boxes import compute_iou_matrix
from wearable.guidance.tracking.angular_detection import AngularDetection
from wearable.object_classes import ObjectGroup

_MAX_RANGE_M = 15.0
"""Nearer the horizon, the uncertainty of the camera's pitch exceeds the depression."""
_MAX_UPRIGHT_IOU = 0.3
_MIN_UPRIGHT_SCORE = 0.45


def project_ground_objects(detections: list[AngularDetection], camera_height_m: float) -> list[AngularDetection]:
    """Extend each ground object's box to the horizon, and drop those that cannot be on the ground."""
    if not any(map(_is_ground_object, detections)):
        return detections
    upright_boxes = [
        detection.box
        for detection in detections
        if not _is_ground_object(detection) and detection.score >= _MIN_UPRIGHT_SCORE
    ]
    projected = []
    for detection in detections:
        if not _is_ground_object(detection):
            projected.append(detection)
        elif -detection.bottom >= camera_height_m / _MAX_RANGE_M and not _covers_any_box(detection, upright_boxes):
            object_class = replace(detection.object_class, height_m=camera_height_m)
            projected.append(replace(detection, top=0.0, truncated_top=False, object_class=object_class))
    return projected


def _is_ground_object(detection: AngularDetection) -> bool:
    return detection.object_class.group is ObjectGroup.GROUND


def _covers_any_box(detection: AngularDetection, boxes: Sequence[tuple[float, float, float, float]]) -> bool:
    """A branch that was trained on close-ups of the road may take a dark car or coat for a hole."""
    ious = compute_iou_matrix(np.array([detection.box]), np.array(boxes).reshape(-1, 4))
    return bool(ious.max(initial=0) > _MAX_UPRIGHT_IOU)
