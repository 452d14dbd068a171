"""Tracks pedestrians in a fixed camera's image, so that an occluded person does not count as having left."""

import math
from collections.abc import Sequence

import lap
import numpy as np

from wearable.geometry.boxes import compute_iou_matrix
from wearable.geometry.kalman import KalmanFilter1D
from wearable.guidance.tracking.tracker import NEW_TRACK_MIN_SCORE
from wearable.roadside.groups import MobilityGroup
from wearable.roadside.polygon import Point, Polygon, contains_point

Box = Sequence[float]
PersonDetection = tuple[MobilityGroup, Box, float]
"""(group, x1 y1 x2 y2 box, detector score)."""
MAX_OCCLUSION_S = 5.0
"""Timeout of a confirmed track without detections."""
_CONFIRMED_HITS = 3
"""High-score detections that confirm a track. An unconfirmed track counts only while it is detected."""
_TENTATIVE_TRACK_TIMEOUT_S = 1.0
_MIN_MATCH_IOU = 0.1
_MIN_DISPLACEMENT_HEIGHTS = 0.5
"""Posts and parked cars get low person scores too, so a track with only such scores must have moved this far."""
_OCCLUDED_SPEED_FACTOR = 0.7
"""Applied to the last image velocity: pedestrians slow down, and perspective slows those who walk away."""
# Noise in units of box height, a proxy for distance from the camera.
_MEASUREMENT_STD = 0.04
_POSITION_PROCESS_STD = 0.02
_INITIAL_VELOCITY_STD = 0.5
_VELOCITY_PROCESS_STD = 0.06


def get_foot_point(box: Box) -> Point:
    """Return the bottom centre of a box, just inside it, so that a polygon may lie on the image border."""
    return (box[0] + box[2]) / 2, box[3] - 0.01


class _Track:
    """Constant-velocity Kalman filters on the foot point, in pixels."""

    def __init__(self, t: float, group: MobilityGroup, box: Box) -> None:
        self.group = group
        self.hit_count = 0
        self.is_pedestrian = group != "anyone"
        """False while the track may be a fixed object. A mobility aid always counts."""
        self.first_foot_point = get_foot_point(box)
        self.last_detection_t = t
        self.last_inside_t = -math.inf
        self.width = box[2] - box[0]
        self.height = max(box[3] - box[1], 1)
        self.x, self.y = (
            KalmanFilter1D(
                coordinate, (_MEASUREMENT_STD * self.height) ** 2, (_INITIAL_VELOCITY_STD * self.height) ** 2
            )
            for coordinate in get_foot_point(box)
        )

    def predict(self, dt: float) -> None:
        for axis in (self.x, self.y):
            axis.value += axis.rate * dt
            axis.grow_covariance(dt, _POSITION_PROCESS_STD * self.height, _VELOCITY_PROCESS_STD * self.height)

    def correct(self, t: float, box: Box) -> None:
        self.width = box[2] - box[0]
        self.height = max(box[3] - box[1], 1)
        for axis, coordinate in zip((self.x, self.y), get_foot_point(box), strict=True):
            axis.update(coordinate, _MEASUREMENT_STD * self.height, t - self.last_detection_t)
        self.last_detection_t = t

    def add_score(self, score: float) -> None:
        """Call once for each detection, after `correct`."""
        if score >= NEW_TRACK_MIN_SCORE:
            self.hit_count += 1
        displacement_px = math.dist(self.first_foot_point, (self.x.value, self.y.value))
        self.is_pedestrian |= self.hit_count > 0 or displacement_px >= _MIN_DISPLACEMENT_HEIGHTS * self.height

    def get_box(self) -> Box:
        x = self.x.value
        y = self.y.value
        return x - self.width / 2, y - self.height, x + self.width / 2, y

    def is_occluded_inside(self, polygon: Polygon, t: float) -> bool:
        """Whether the person was last detected inside `polygon` and, at a reduced speed, would still be inside."""
        if self.hit_count < _CONFIRMED_HITS or self.last_inside_t != self.last_detection_t:
            return False
        lag_s = (1 - _OCCLUDED_SPEED_FACTOR) * (t - self.last_detection_t)
        return contains_point(polygon, self.x.value - self.x.rate * lag_s, self.y.value - self.y.rate * lag_s)


class PedestrianTracker:
    def __init__(self, polygon: Polygon, absence_s: float) -> None:
        self._polygon = polygon
        self._absence_s = absence_s
        self._tracks: list[_Track] = []
        self._t = 0.0

    def update_tracks(self, t: float, people: Sequence[PersonDetection]) -> list[PersonDetection]:
        """Update with all of a frame's detections, and return them without those that may be fixed objects."""
        dt = max(t - self._t, 0)
        self._t = t
        self._tracks = [track for track in self._tracks if t - track.last_detection_t <= self._get_timeout_s(track)]
        for track in self._tracks:
            track.predict(dt)
        pedestrians = []
        for (group, box, score), track_index in zip(people, self._match_detections(people), strict=True):
            if track_index < 0:
                self._tracks.append(_Track(t, group, box))
            else:
                self._tracks[track_index].correct(t, box)
            track = self._tracks[track_index]  # index -1 is the track just appended
            track.add_score(score)
            if not track.is_pedestrian:
                continue
            pedestrians.append((group, box, score))
            if contains_point(self._polygon, *get_foot_point(box)):
                track.last_inside_t = t
        return pedestrians

    def get_present_groups(self) -> set[MobilityGroup]:
        """Return the groups inside the polygon at the latest update, including occluded people."""
        t = self._t
        return {
            track.group
            for track in self._tracks
            if t - track.last_inside_t <= self._absence_s or track.is_occluded_inside(self._polygon, t)
        }

    def _get_timeout_s(self, track: _Track) -> float:
        if track.hit_count >= _CONFIRMED_HITS:
            return MAX_OCCLUSION_S
        return max(_TENTATIVE_TRACK_TIMEOUT_S, self._absence_s)

    def _match_detections(self, people: Sequence[PersonDetection]) -> list[int]:
        """Return the track index for each detection, or -1 if it is unmatched."""
        tracks = self._tracks
        if not tracks or not people:
            return [-1] * len(people)
        position_stds = np.sqrt([(track.x.variance, track.y.variance) for track in tracks])
        iou_matrix = compute_iou_matrix(
            np.array([track.get_box() for track in tracks]), np.array([box for _, box, _ in people]), position_stds
        )
        is_same_group = [[track.group == group for group, _, _ in people] for track in tracks]
        iou_matrix = np.where(is_same_group, iou_matrix, 0)
        return list(lap.lapjv(1 - iou_matrix, extend_cost=True, cost_limit=1 - _MIN_MATCH_IOU)[2])
