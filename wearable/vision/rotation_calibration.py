"""Calibrate a camera's pitch, roll and field of view from one full turn on the spot.

The rotation axis is vertical, which gives pitch and roll. The total angle is 360 degrees, which gives the focal length.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from wearable.geometry.intrinsics import compute_focal_length
from wearable.messages import FloatArray, ImageArray
from wearable.vision.camera_motion import compute_rotation_jacobian, track_background_points

_MIN_FOV_DEG = 20
_MAX_FOV_DEG = 140
_INITIAL_FOV_DEG = 70
_MIN_ROTATION_RAD = math.radians(150)
"""At `_INITIAL_FOV_DEG`, a full turn measures more than this even with the widest lens."""
_MIN_MATCH_COUNT = 25
_MAX_MATCH_DISTANCE_RATIO = 0.8
_MAX_LOOP_CLOSURE_OFFSET = 0.08
"""The offset between the first and the last view, as a fraction of the image width."""
_MAX_UNTRACKED_FRACTION = 0.1
_MIN_POINT_COUNT = 10
_MAX_ITERATIONS = 40
_TURN_COUNT_TOLERANCE = 0.002


@dataclass(frozen=True)
class CameraCalibration:
    hfov_deg: float
    pitch_deg: float
    """Positive is up."""
    roll_deg: float
    """Positive is clockwise for the wearer. Near ±180 if the camera is upside down, or the turn was to the left."""


class _PointFlow(NamedTuple):
    """Background points in two consecutive frames: each (N, 2), in pixels from the image centre."""

    start: FloatArray
    end: FloatArray


def calibrate_from_full_turn(thumbnails: Iterable[ImageArray]) -> CameraCalibration | None:
    """Consume grey thumbnails until the first view recurs. Return None if it does not, or tracking fails too often."""
    flows: list[_PointFlow | None] = []
    previous: ImageArray | None = None
    reference: _ReferenceView | None = None
    total_rotation_rad = np.zeros(3)
    for thumbnail in thumbnails:
        if previous is None or reference is None or not reference.has_enough_keypoints:
            reference = _ReferenceView(thumbnail)
            previous = thumbnail
            continue
        if thumbnail.shape != previous.shape:
            return None
        flow = _track_flow(previous, thumbnail)
        flows.append(flow)
        previous = thumbnail
        width = thumbnail.shape[1]
        if flow:
            total_rotation_rad += _fit_rotation(flow, compute_focal_length(width, _INITIAL_FOV_DEG))
        if np.linalg.norm(total_rotation_rad) > _MIN_ROTATION_RAD:
            loop_offset_px = reference.measure_offset(thumbnail)
            if loop_offset_px is not None:
                return _solve_calibration(flows, loop_offset_px, width)
    return None


def _track_flow(previous: ImageArray, current: ImageArray) -> _PointFlow | None:
    start, end = track_background_points(previous, current, np.empty((0, 4), np.float32))
    if len(start) < _MIN_POINT_COUNT:
        return None
    homography, inlier_mask = cv2.findHomography(start, end, cv2.RANSAC, 0.7)
    if homography is None or inlier_mask.sum() < max(_MIN_POINT_COUNT, len(start) / 3):
        return None
    centre = (np.array(previous.shape[::-1]) - 1) / 2
    is_inlier = inlier_mask.ravel() > 0
    start = start[is_inlier] - centre
    end = end[is_inlier] - centre
    # Flow grows towards the edges of a wide lens, where two focal lengths would fit it, so keep the central points.
    central_indices = np.argsort(np.linalg.norm(start + end, axis=1))[: max(_MIN_POINT_COUNT, len(start) // 3)]
    return _PointFlow(start[central_indices], end[central_indices])


def _fit_rotation(flow: _PointFlow, focal_px: float) -> FloatArray:
    """Return pitch, yaw and roll by least squares. `estimate_rotation` would explain wide-angle flow by translation."""
    start = flow.start / focal_px
    end = flow.end / focal_px
    jacobian = compute_rotation_jacobian(*((start + end) / 2).T)
    return np.asarray(np.linalg.lstsq(jacobian.reshape(-1, 3), (end - start).ravel(), rcond=None)[0])


class _ReferenceView:
    """The ORB features of the first view, for loop closure."""

    def __init__(self, thumbnail: ImageArray) -> None:
        self._orb = cv2.ORB.create(500, nlevels=2, edgeThreshold=15, patchSize=21, fastThreshold=7)
        self._keypoints, self._descriptors = self._orb.detectAndCompute(thumbnail, None)
        self.has_enough_keypoints = len(self._keypoints) >= 2 * _MIN_MATCH_COUNT

    def measure_offset(self, thumbnail: ImageArray) -> FloatArray | None:
        """Return the x and y shift that aligns `thumbnail` with the reference, or None if the loop is not closed."""
        keypoints, descriptors = self._orb.detectAndCompute(thumbnail, None)
        if len(keypoints) < _MIN_MATCH_COUNT:
            return None
        nearest_matches = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(descriptors, self._descriptors, 2)
        point_pairs = np.array(
            [
                (keypoints[best.queryIdx].pt, self._keypoints[best.trainIdx].pt)
                for best, second_best in nearest_matches
                if best.distance < _MAX_MATCH_DISTANCE_RATIO * second_best.distance
            ]
        )
        if len(point_pairs) < _MIN_MATCH_COUNT:
            return None
        affine, inlier_mask = cv2.estimateAffinePartial2D(point_pairs[:, 0].copy(), point_pairs[:, 1].copy())
        if affine is None or inlier_mask.sum() < _MIN_MATCH_COUNT:
            return None
        centre = np.array(thumbnail.shape[::-1]) / 2
        offset_px: FloatArray = affine @ (*centre, 1) - centre
        return offset_px if np.linalg.norm(offset_px) < _MAX_LOOP_CLOSURE_OFFSET * thumbnail.shape[1] else None


def _solve_calibration(
    flows: list[_PointFlow | None], loop_offset_px: FloatArray, width: int
) -> CameraCalibration | None:
    """Scale the focal length by fixed-point iteration until the rotations add up to one turn."""
    tracked_flows = {index: flow for index, flow in enumerate(flows) if flow}
    if len(tracked_flows) < (1 - _MAX_UNTRACKED_FRACTION) * len(flows):
        return None
    focal_px = compute_focal_length(width, _INITIAL_FOV_DEG)
    for _ in range(_MAX_ITERATIONS):
        rotations_rad = np.array([_fit_rotation(flow, focal_px) for flow in tracked_flows.values()])
        # The rotation of an untracked frame is interpolated from its neighbours.
        pitch_sum, yaw_sum, roll_sum = (
            np.interp(range(len(flows)), list(tracked_flows), axis).sum() for axis in rotations_rad.T
        )
        pitch_sum += loop_offset_px[1] / focal_px
        yaw_sum -= loop_offset_px[0] / focal_px
        turn_count = math.hypot(pitch_sum, yaw_sum, roll_sum) / math.tau
        focal_px *= turn_count
        hfov_deg = math.degrees(2 * math.atan(width / 2 / focal_px))
        if abs(turn_count - 1) < _TURN_COUNT_TOLERANCE and _MIN_FOV_DEG <= hfov_deg <= _MAX_FOV_DEG:
            return CameraCalibration(
                hfov_deg=hfov_deg,
                pitch_deg=math.degrees(math.atan2(-roll_sum, math.hypot(pitch_sum, yaw_sum))),
                roll_deg=math.degrees(math.atan2(pitch_sum, yaw_sum)),
            )
    return None
