"""An object's true height, which scales its range, from its class and from where it touches the ground."""

import math

from wearable.guidance.tracking.angular_detection import AngularDetection
from wearable.guidance.tracking.head_pose import HeadPoseEstimator
from wearable.object_classes import ObjectClass, ObjectGroup

_MIN_DEPRESSION = 0.03
"""Nearer the horizon than this slope, the ground contact point says nothing about range."""
_GROUND_SLOPE_STD = 0.01
_CAMERA_HEIGHT_LOG_STD = 0.08
_VEHICLE_HEIGHT_LOG_STD = 0.18
_VEHICLE_HEIGHT_RATIO_LIMITS = (0.85, 1.35)
_MIN_HEIGHT_RATIO = 0.35
_TIME_CONSTANT_S = 0.7
_PERSON_ASPECT_RATIO = 0.33
"""The median width over height of a real person's box."""
_MAX_REFLECTED_ASPECT_RATIO = 0.21
"""Fewer than one in twenty unoccluded people have a narrower box, unless it includes their reflection."""
_MAX_REFLECTION_FACTOR = 1.9
_HORIZON_EVIDENCE_DURATION_S = 0.5


class HeightEstimator:
    def __init__(self, object_class: ObjectClass) -> None:
        self.height_m = object_class.height_m
        """The height that the box spans, which includes a reflection if the box does."""
        self._object_class = object_class
        self._update_count = 0
        self._duration_s = 0.0

    def update(
        self,
        detection: AngularDetection,
        angular_height: float,
        aspect_ratio: float,
        bottom_slope: float,
        head_pose: HeadPoseEstimator,
        camera_height_m: float,
        dt: float,
        may_grow: bool,
    ) -> None:
        """`angular_height`, `aspect_ratio` and `bottom_slope` are the track's estimates for the untruncated box."""
        object_class = self._object_class
        if object_class.group is ObjectGroup.GROUND:  # its box spans exactly the camera's height
            return
        height_m = min(object_class.height_m, object_class.length_m / aspect_ratio)
        has_reflection = self._includes_reflection(detection, aspect_ratio)
        if has_reflection:
            height_m *= min(_PERSON_ASPECT_RATIO / aspect_ratio, _MAX_REFLECTION_FACTOR)
        elif -bottom_slope > _MIN_DEPRESSION:
            ground_height_m = camera_height_m / -bottom_slope * angular_height
            slope_std = math.sqrt(head_pose.pitch_variance + _GROUND_SLOPE_STD**2)
            log_std = math.hypot(slope_std / bottom_slope, _CAMERA_HEIGHT_LOG_STD)
            if object_class.group in (ObjectGroup.PERSON, ObjectGroup.DOG):
                height_m = self._shorten_height(height_m, ground_height_m, log_std)
            elif object_class.group is ObjectGroup.VEHICLE and detection.has_full_height:
                height_m = _fuse_vehicle_height(height_m, ground_height_m, log_std)
        if not may_grow:
            height_m = min(height_m, self.height_m)
        self._update_count += 1
        self._duration_s += dt
        gain = min(max(1 / self._update_count, dt / _TIME_CONSTANT_S), 1)
        self.height_m += (max(height_m, _MIN_HEIGHT_RATIO * object_class.height_m) - self.height_m) * gain
        if detection.has_full_height and not has_reflection:
            self._correct_pitch(detection, head_pose, camera_height_m, dt)

    def _includes_reflection(self, detection: AngularDetection, aspect_ratio: float) -> bool:
        """On a wet road, a detector may box a person together with their mirror image, which doubles the height."""
        is_whole_person = detection.label == "person" and detection.has_full_height and detection.has_full_width
        return is_whole_person and not detection.overlap_fraction and aspect_ratio < _MAX_REFLECTED_ASPECT_RATIO

    def _shorten_height(self, height_m: float, ground_height_m: float, log_std: float) -> float:
        """A child or a seated person would be ranged too far away. Nobody is assumed taller than their class."""
        if self._object_class.group is ObjectGroup.PERSON:  # a wide box that reaches eye level is a rider or a stride
            height_m = max(height_m, min(ground_height_m, self._object_class.height_m))
        log_excess = math.log(height_m / ground_height_m)
        return height_m * math.exp(-log_excess * min(max(log_excess / log_std - 0.6, 0), 1))

    def _correct_pitch(
        self, detection: AngularDetection, head_pose: HeadPoseEstimator, camera_height_m: float, dt: float
    ) -> None:
        """A distant object locates the horizon well whatever its true height; a near one hardly at all."""
        if self._object_class.group not in (ObjectGroup.PERSON, ObjectGroup.VEHICLE):
            return
        is_person = self._object_class.group is ObjectGroup.PERSON
        if is_person and detection.bottom > 0:  # possibly on a poster or a balcony, and not on the ground
            return
        angular_height = detection.height
        horizon_slope = detection.bottom + angular_height * camera_height_m / self._object_class.height_m
        noise_std = 0.008 + angular_height * (0.1 + 2 * angular_height)
        if is_person and horizon_slope < 0:
            # A child gives the same error in every frame, which must not add up to proof that the camera is tilted.
            noise_std += 4 * angular_height**2 - horizon_slope * self._duration_s / _HORIZON_EVIDENCE_DURATION_S
        head_pose.correct_pitch(horizon_slope, noise_std, dt)


def _fuse_vehicle_height(prior_height_m: float, ground_height_m: float, log_std: float) -> float:
    """Return the precision-weighted geometric mean: one label covers sports cars and vans."""
    gain = _VEHICLE_HEIGHT_LOG_STD**2 / (_VEHICLE_HEIGHT_LOG_STD**2 + log_std**2)
    min_ratio, max_ratio = _VEHICLE_HEIGHT_RATIO_LIMITS
    return prior_height_m * min(max(math.pow(ground_height_m / prior_height_m, gain), min_ratio), max_ratio)
