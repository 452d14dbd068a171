"""Multi-object tracking: ByteTrack-style association of detections with tracks, in angular coordinates."""

import math
from dataclasses import dataclass, replace

import lap
import numpy as np

from wearable.geometry.boxes import compute_iou_matrix, compute_sizes, overlaps_any
from wearable.guidance.id_allocator import IdAllocator
from wearable.guidance.tracking.angular_detection import AngularDetection
from wearable.guidance.tracking.ground_objects import project_ground_objects
from wearable.guidance.tracking.head_pose import HeadPoseEstimator
from wearable.guidance.tracking.track import HIGH_SCORE, Track
from wearable.messages import FloatArray, Observation
from wearable.object_classes import EMPTY_CLASS_TABLE, IGNORED_LABELS, ClassTable, ObjectGroup
from wearable.walkway_messages import EgoMotion

NEW_TRACK_MIN_SCORE = 0.45
"""Only a detection with this score starts a track; weaker ones can continue it."""
MIN_DETECTION_SCORE = 0.25
"""Boxes with a lower score are too inaccurate to track."""
_MIN_KEYFRAME_DISPLACEMENT_M = 0.1
_MAX_GROUND_PITCH_STD_RAD = math.radians(1.6)
_DUPLICATE_IOU = 0.7
_NESTED_OVERLAP_FRACTION = 0.6


@dataclass(frozen=True, kw_only=True)
class TrackerConfig:
    new_track_min_score: float = NEW_TRACK_MIN_SCORE
    new_vehicle_min_score: float = MIN_DETECTION_SCORE
    """Headlight bloom halves the score of a distant vehicle, whose approach takes a second or two to measure."""
    min_detection_score: float = MIN_DETECTION_SCORE
    confirmation_hit_count: int = 3
    confirmed_timeout_s: float = 2.0
    unconfirmed_timeout_s: float = 0.3
    max_frame_gap_s: float = 2.0
    """All tracks are dropped after a longer gap between frames."""
    strong_min_similarity: float = 0.2
    weak_min_similarity: float = 0.4
    unconfirmed_min_similarity: float = 0.25


_DEFAULT_CONFIG = TrackerConfig()


class Tracker:
    def __init__(
        self,
        camera_height_m: float,
        up_deg: float = 0.0,
        config: TrackerConfig = _DEFAULT_CONFIG,
        id_allocator: IdAllocator | None = None,
        class_table: ClassTable = EMPTY_CLASS_TABLE,
    ) -> None:
        """`up_deg` is the camera's mounting pitch relative to the head."""
        self.head_pose = HeadPoseEstimator(math.radians(up_deg))
        self.tracks: list[Track] = []
        """All tracks, unconfirmed ones included."""
        self._camera_height_m = camera_height_m
        self._config = config
        self._class_table = class_table
        self._id_allocator = id_allocator or IdAllocator()
        self._last_frame_t = -math.inf

    def update(self, observation: Observation) -> list[Track]:
        """Return the confirmed tracks, including those without a detection in this frame."""
        t = observation.t
        dt = t - self._last_frame_t
        if not 0 <= dt <= self._config.max_frame_gap_s:
            self.tracks = []
            dt = 0.0
        self.tracks = [track for track in self.tracks if self._is_alive(track, t)]
        self._last_frame_t = t
        self.head_pose.apply_rotation(observation.rotation_rad, dt)
        for track in self.tracks:
            track.predict(dt, self.head_pose)
        if observation.walkway and _is_ground_pitch_reliable(observation.walkway.ego_motion):
            ego_motion = observation.walkway.ego_motion
            pitch_change = self.head_pose.fuse_ground_pitch(ego_motion.pitch_rad, ego_motion.pitch_std_rad)
            for track in self.tracks:
                track.centre_slope.value += pitch_change

        detections = self._select_detections(observation)
        matched_tracks = self._match_detections(detections, observation)
        for index, detection in enumerate(detections):
            if matched_track := matched_tracks.get(index):
                matched_track.update(detection, t)
                matched_track.update_height(self.head_pose, self._camera_height_m, dt)
            elif self._may_start_track(detection) and not _is_nested_duplicate(detection, detections):
                self.tracks.append(Track(self._id_allocator.allocate_id(), detection, t))
        return [track for track in self.tracks if self._is_confirmed(track)]

    def _may_start_track(self, detection: AngularDetection) -> bool:
        is_vehicle = _get_group(detection) is ObjectGroup.VEHICLE
        min_score = self._config.new_vehicle_min_score if is_vehicle else self._config.new_track_min_score
        return detection.score >= min_score

    def _is_confirmed(self, track: Track) -> bool:
        return track.hit_count >= self._config.confirmation_hit_count

    def _is_alive(self, track: Track, t: float) -> bool:
        """A track that was detected in the previous frame survives, however low the frame rate is."""
        timeout_s = (
            self._config.confirmed_timeout_s if self._is_confirmed(track) else self._config.unconfirmed_timeout_s
        )
        return track.last_seen_t == self._last_frame_t or t - track.last_seen_t <= timeout_s

    def _select_detections(self, observation: Observation) -> list[AngularDetection]:
        usable = observation.detections.select_rows(observation.detections.scores >= self._config.min_detection_score)
        detections = self.head_pose.convert_detections(replace(observation, detections=usable), self._class_table)
        detections = project_ground_objects(detections, self._camera_height_m)
        return _suppress_label_duplicates(
            [detection for detection in detections if detection.label not in IGNORED_LABELS]
        )

    def _match_detections(self, detections: list[AngularDetection], observation: Observation) -> dict[int, Track]:
        """Return the track of each matched detection, by the detection's index."""
        if not self.tracks or not detections:
            return {}
        config = self._config
        time_since_detection_s = observation.t - np.array([track.last_seen_t for track in self.tracks])
        similarity_matrix = self._compute_similarity_matrix(detections, observation)
        similarity_matrix *= (1 - 0.15 * np.minimum(time_since_detection_s, 2))[:, None]

        is_strong = np.array([detection.score >= config.new_track_min_score for detection in detections])
        is_confirmed = np.array([self._is_confirmed(track) for track in self.tracks])
        stages = (  # track mask, detection mask, minimum similarity
            (is_confirmed, is_strong, config.strong_min_similarity),
            (is_confirmed & (time_since_detection_s < 1), ~is_strong, config.weak_min_similarity),
            (~is_confirmed, np.ones_like(is_strong), config.unconfirmed_min_similarity),
        )
        matched_tracks: dict[int, Track] = {}
        for track_mask, detection_mask, min_similarity in stages:
            stage_matrix = np.where(track_mask[:, None] & detection_mask, similarity_matrix, 0)
            if stage_matrix.max() <= min_similarity:
                continue
            columns = lap.lapjv(1 - stage_matrix, extend_cost=True, cost_limit=1 - min_similarity)[1].tolist()
            for row, column in enumerate(columns):
                if column >= 0:
                    matched_tracks[column] = self.tracks[row]
                    similarity_matrix[row] = 0
                    similarity_matrix[:, column] = 0
        return matched_tracks

    def _compute_similarity_matrix(self, detections: list[AngularDetection], observation: Observation) -> FloatArray:
        """Return the (track, detection) matrix of IoU times height ratio, which is zero across class groups."""
        left, bottom, right, top = self.head_pose.compute_view_extent(observation)
        predicted = np.array([track.compute_extent() for track in self.tracks]).clip(
            (left, bottom) * 2, (right, top) * 2
        )
        # Small or uncertain boxes may not overlap at all, so both are dilated by the track's standard deviation.
        position_stds = np.sqrt([(track.left.variance, track.centre_slope.variance) for track in self.tracks])
        predicted_sizes = compute_sizes(predicted)
        margins = np.minimum(position_stds, predicted_sizes / 2) + 1 / observation.focal_px
        iou_matrix = compute_iou_matrix(predicted, _stack_extents(detections), margins)
        detection_heights = np.array([detection.height for detection in detections])
        predicted_heights = predicted_sizes[:, 1:]
        height_ratios = predicted_heights / detection_heights + 1e-9
        track_groups = np.array([track.object_class.group for track in self.tracks])
        is_same_group = track_groups[:, None] == [_get_group(detection) for detection in detections]
        return np.asarray(np.where(is_same_group, iou_matrix * np.minimum(height_ratios, 1 / height_ratios), 0))


def _is_ground_pitch_reliable(ego_motion: EgoMotion) -> bool:
    """The ground's flow determines the pitch only while the wearer walks. At a standstill, the estimate can diverge."""
    is_walking = ego_motion.is_tracked and ego_motion.forward_m >= _MIN_KEYFRAME_DISPLACEMENT_M
    return is_walking and ego_motion.pitch_std_rad <= _MAX_GROUND_PITCH_STD_RAD


def _get_group(detection: AngularDetection) -> ObjectGroup:
    return detection.object_class.group


def _stack_extents(detections: list[AngularDetection]) -> FloatArray:
    """Return an (N, 4) array of left, bottom, right and top."""
    return np.array([(detection.left, detection.bottom, detection.right, detection.top) for detection in detections])


def _is_nested_duplicate(detection: AngularDetection, detections: list[AngularDetection]) -> bool:
    """Return whether a low-score box lies inside or around a higher-score one: detectors also box legs, and pairs."""
    if detection.score >= HIGH_SCORE:
        return False
    stronger_boxes = [
        other.box
        for other in detections
        if other.score > detection.score and _get_group(other) is _get_group(detection)
    ]
    return overlaps_any(np.array(detection.box), np.array(stronger_boxes).reshape(-1, 4), _NESTED_OVERLAP_FRACTION)


def _suppress_label_duplicates(detections: list[AngularDetection]) -> list[AngularDetection]:
    """Apply non-maximum suppression across the labels of a group: one van may be boxed as a car and as a truck."""
    if len({detection.label for detection in detections}) == len(set(map(_get_group, detections))):
        return detections
    extents = _stack_extents(detections)
    suppressed_indices = set()
    for index, other_index in np.argwhere(compute_iou_matrix(extents, extents) > _DUPLICATE_IOU).tolist():
        detection = detections[index]
        other = detections[other_index]
        is_duplicate = detection.label != other.label and _get_group(detection) is _get_group(other)
        if is_duplicate and (detection.score, other_index) < (other.score, index):
            suppressed_indices.add(index)
    return [detection for index, detection in enumerate(detections) if index not in suppressed_indices]
