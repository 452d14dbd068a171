"""The state of one tracked object: four Kalman filters in polar coordinates.

The range is filtered as a multiple of the object's own height. Its rate, and with it the time to contact, therefore
does not depend on the object's true height; only the distance in metres does.
"""

import math
from collections import deque
from itertools import pairwise
from statistics import median

from wearable.geometry.kalman import ERROR_CORRELATION_S, KalmanFilter1D
from wearable.guidance.tracking.angular_detection import AngularDetection
from wearable.guidance.tracking.box_quality import BoxQuality
from wearable.guidance.tracking.head_pose import HeadPoseEstimator
from wearable.guidance.tracking.height_estimator import HeightEstimator
from wearable.object_classes import ObjectGroup

HISTORY_DURATION_S = 2.5
HIGH_SCORE = 0.6
"""Boxes with at least this score have the nominal jitter."""
_JITTER_PX = 0.8
_RELATIVE_HEIGHT_JITTER = 0.02
_RELATIVE_WIDTH_JITTER = 0.09
_YAW_DRIFT_RAD = 0.004
"""The standard deviation of the integrated head yaw after one second."""
_UNMEASURED_YAW_DRIFT_RAD = 0.03
_FOCAL_LENGTH_ERROR_FACTOR = 0.5
_WALKING_ACCELERATION_M_S2 = 0.1
_PARKED_ACCELERATION_M_S2 = 0.06
_MAX_STEADY_SPEED_M_S = 2.5
"""Above this relative speed, the process noise rises towards the class's typical acceleration."""
_LOOMING_WINDOW_S = 1.2
_SETTLING_S = 0.8
_MIN_INITIAL_RATE_STD = 0.2
_MAX_RATE = 3.0
_MIN_RANGE_IN_HEIGHTS = 0.15
_CORNER_VISIBLE_FRACTION = 0.7
"""The assumed visible fraction of the width of an object that first appears in a corner of the image."""


class Track:
    def __init__(self, track_id: int, detection: AngularDetection, t: float) -> None:
        self.track_id = track_id
        self.detection = detection
        """The latest matched detection."""
        self.created_t = t
        self.last_seen_t = t
        self.hit_count = 1
        self.score = detection.score
        """A moving average of the detection scores."""
        self.max_score = detection.score
        self.box_quality = BoxQuality(detection)
        self.label = detection.label
        self.object_class = detection.object_class
        self._label_votes = {detection.label: detection.score}
        self._height_estimator = HeightEstimator(self.object_class)
        self.has_observed_full_height = detection.has_full_height

        self.aspect_ratio = detection.width / detection.height
        """Width over height, as it would be without truncation."""
        class_aspect_ratio = self.object_class.width_m / self.object_class.height_m
        if not detection.has_full_height:
            self.aspect_ratio = min(self.aspect_ratio, class_aspect_ratio)
        elif not detection.has_full_width:
            self.aspect_ratio = max(self.aspect_ratio, class_aspect_ratio)

        log_range = -math.log(detection.height if detection.has_full_height else detection.width / self.aspect_ratio)
        if not (detection.has_full_height or detection.has_full_width):
            log_range = min(-math.log(detection.height), log_range + math.log(_CORNER_VISIBLE_FRACTION))
        # The lower bound allows for a distant person who is a cyclist, with a bicycle still too small to detect.
        rate_std = max(self.object_class.speed_m_s / (self.height_m * math.exp(log_range)), _MIN_INITIAL_RATE_STD)
        rate_variance = rate_std**2
        edge_variance = _compute_edge_std(detection) ** 2
        self.log_range = KalmanFilter1D(log_range, _compute_log_range_std(detection) ** 2, rate_variance)
        """The log of the range divided by the object's height."""
        self.left = KalmanFilter1D(detection.left, edge_variance, rate_variance)
        self.right = KalmanFilter1D(detection.right, edge_variance, rate_variance)
        self.centre_slope = KalmanFilter1D(self._measure_centre_slope(detection), edge_variance, rate_variance / 25)
        self.samples: deque[tuple[float, ...]] = deque()
        """Recent measurements: time, log range, its std, left and right azimuth, their std, and a weight up to one."""
        self.vertical_samples: deque[tuple[float, float]] = deque()
        """The angular height and the bottom slope of each of `samples`."""
        self.max_settled_range_m = 0.0
        """The largest range since the track's first `_SETTLING_S` seconds."""
        self._append_sample(log_range, _compute_log_range_std(detection), dt=ERROR_CORRELATION_S)

    @property
    def height_m(self) -> float:
        return self._height_estimator.height_m

    @property
    def age_s(self) -> float:
        return self.last_seen_t - self.created_t

    @property
    def range_m(self) -> float:
        return self.height_m * math.exp(self.log_range.value)

    @property
    def azimuth(self) -> float:
        return (self.left.value + self.right.value) / 2

    @property
    def azimuth_rate_rad_s(self) -> float:
        """The rate of the centre's azimuth, which is zero on a collision course."""
        if self.detection.truncated_left == self.detection.truncated_right:
            return (self.left.rate + self.right.rate) / 2
        half_width_shrink_rate = self.log_range.rate * self.aspect_ratio * math.exp(-self.log_range.value) / 2
        if self.detection.truncated_left:
            return self.right.rate + half_width_shrink_rate
        return self.left.rate - half_width_shrink_rate

    @property
    def speed_m_s(self) -> float:
        """The speed relative to the wearer, less one standard deviation."""
        speed_per_range = math.hypot(self.log_range.rate, self.azimuth_rate_rad_s)
        return (speed_per_range - math.sqrt(self.log_range.rate_variance)) * self.range_m

    def is_looming(self) -> bool:
        """Return whether the box has grown steadily. One that grew in a single step was occluded or wrong before."""
        samples = [sample[:2] for sample in self.samples if self.last_seen_t - sample[0] <= _LOOMING_WINDOW_S]
        sample_count = len(samples)
        if sample_count < 5:
            return False
        thirds = [
            samples[round(sample_count * index / 3) : round(sample_count * (index + 1) / 3)] for index in range(3)
        ]
        medians = [(median(t for t, _ in third), median(value for _, value in third)) for third in thirds]
        return all(
            end_value - start_value <= 0.3 * self.log_range.rate * (end_t - start_t)
            for (start_t, start_value), (end_t, end_value) in pairwise(medians)
        )

    def compute_extent(self) -> tuple[float, float, float, float]:
        """Return the estimated left, bottom, right and top, in the units of `AngularDetection`."""
        half_height = math.exp(-self.log_range.value) / 2
        centre = self.centre_slope.value
        return self.left.value, centre - half_height, self.right.value, centre + half_height

    def predict(self, dt: float, head_pose: HeadPoseEstimator) -> None:
        """Advance by `dt` seconds at constant Cartesian velocity, which in polar coordinates is not a constant rate."""
        log_range_rate = self.log_range.rate
        azimuth_rate = self.azimuth_rate_rad_s
        radial_ratio = max(1 + log_range_rate * dt, 0.5)
        squared_range_ratio = radial_ratio**2 + (azimuth_rate * dt) ** 2
        rate_noise = self._compute_acceleration_std_m_s2() / self.range_m

        new_log_range = self.log_range.value + math.log(squared_range_ratio) / 2
        self.log_range.value = max(new_log_range, math.log(_MIN_RANGE_IN_HEIGHTS))
        new_rate = (log_range_rate + dt * (log_range_rate**2 + azimuth_rate**2)) / squared_range_ratio
        self.log_range.rate = _clip_rate(new_rate)
        # If the focal length is wrong, a box grows or shrinks as a head turn moves it across the image.
        lens_noise = _FOCAL_LENGTH_ERROR_FACTOR * abs(
            (head_pose.yaw_rate or 0) * math.sin(self.azimuth - head_pose.yaw)
        )
        self.log_range.grow_covariance(
            dt,
            value_noise=0.015 + lens_noise,
            rate_noise=math.hypot(rate_noise / 2, 0.2 / self.range_m),
            rate_growth=1 / squared_range_ratio,
        )

        yaw_drift = _UNMEASURED_YAW_DRIFT_RAD if head_pose.yaw_rate is None else _YAW_DRIFT_RAD
        edge_noise = math.hypot(yaw_drift, 0.03 / self.range_m)
        for edge in (self.left, self.right):
            edge.value += math.atan2(edge.rate * dt, radial_ratio)
            edge.rate = _clip_rate(edge.rate / (radial_ratio**2 + (edge.rate * dt) ** 2))
            edge.grow_covariance(dt, edge_noise, rate_noise, rate_growth=1 / squared_range_ratio)
        self.centre_slope.value += self.centre_slope.rate * dt
        self.centre_slope.grow_covariance(dt, 5 * yaw_drift, rate_noise / 3)

    def update(self, detection: AngularDetection, t: float) -> None:
        """Correct the state with the matched `detection` of the frame at time `t`."""
        previous_detection = self.detection
        dt = t - self.last_seen_t
        self.detection = detection
        self.last_seen_t = t
        self.hit_count += 1
        self.score += (detection.score - self.score) / min(self.hit_count, 8)
        self.max_score = max(self.max_score, detection.score)
        self.box_quality.update(detection, dt)
        self._update_label(detection)
        log_range = self._update_range(detection, dt)
        self._update_aspect_ratio(detection)
        self._update_edges(detection, previous_detection, dt)
        self._append_sample(log_range, _compute_log_range_std(detection), dt)
        self.centre_slope.update(self._measure_centre_slope(detection), _compute_edge_std(detection), dt)

    def update_height(self, head_pose: HeadPoseEstimator, camera_height_m: float, dt: float) -> None:
        """Update `height_m`, and correct the pitch of `head_pose` from the horizon that this object implies."""
        detection = self.detection
        bottom_slope = (
            min(detection.bottom, self.compute_extent()[1]) if detection.truncated_bottom else detection.bottom
        )
        self._height_estimator.update(
            detection,
            angular_height=math.exp(-self.log_range.value),
            aspect_ratio=self.aspect_ratio,
            bottom_slope=bottom_slope,
            head_pose=head_pose,
            camera_height_m=camera_height_m,
            dt=dt,
            may_grow=detection.has_full_height or not self.has_observed_full_height,
        )
        if self.age_s >= _SETTLING_S:
            self.max_settled_range_m = max(self.max_settled_range_m, self.range_m)

    def _append_sample(self, log_range: float, log_range_std: float, dt: float) -> None:
        detection = self.detection
        left = self.left.value if detection.truncated_left else detection.left
        right = self.right.value if detection.truncated_right else detection.right
        weight = min(max(dt / ERROR_CORRELATION_S, 0.01), 1)
        edge_std = _compute_edge_std(detection)
        self.samples.append((self.last_seen_t, log_range, log_range_std, left, right, edge_std, weight))
        while self.last_seen_t - self.samples[0][0] > HISTORY_DURATION_S:
            self.samples.popleft()
        self.vertical_samples.append((math.exp(-log_range), detection.bottom))
        while len(self.vertical_samples) > len(self.samples):
            self.vertical_samples.popleft()

    def _compute_acceleration_std_m_s2(self) -> float:
        """Parked cars and walkers keep their course; the faster an object is, the harder it may turn."""
        is_walking = self.object_class.group in (ObjectGroup.PERSON, ObjectGroup.DOG)
        base_m_s2 = _WALKING_ACCELERATION_M_S2 if is_walking else _PARKED_ACCELERATION_M_S2
        speed_fraction = min(max(self.speed_m_s - _MAX_STEADY_SPEED_M_S, 0), 6) / 6
        return base_m_s2 + speed_fraction * self.object_class.acceleration_m_s2

    def _measure_centre_slope(self, detection: AngularDetection) -> float:
        if detection.truncated_top == detection.truncated_bottom:
            return (detection.top + detection.bottom) / 2
        half_height = math.exp(-self.log_range.value) / 2
        return detection.bottom + half_height if detection.truncated_top else detection.top - half_height

    def _update_label(self, detection: AngularDetection) -> None:
        self._label_votes[detection.label] = self._label_votes.get(detection.label, 0) + detection.score
        if self._label_votes[detection.label] > self._label_votes[self.label]:
            self.label = detection.label
            self.object_class = detection.object_class
            self._height_estimator = HeightEstimator(self.object_class)

    def _update_range(self, detection: AngularDetection, dt: float) -> float:
        """Return the measured log range, or the filter's own if the box is too truncated to give one."""
        # The visible part is never larger than the whole, so even a truncated box gives an upper bound on the range.
        max_log_range = -math.log(detection.height)
        if not detection.has_full_height:
            max_log_range = min(max_log_range, math.log(self.aspect_ratio / detection.width))
        elif not self.has_observed_full_height:
            self.log_range.value = max_log_range
            self.has_observed_full_height = True
            self.samples.clear()
        if detection.has_full_height or detection.has_full_width or max_log_range < self.log_range.value:
            self.log_range.update(max_log_range, _compute_log_range_std(detection), dt)
            return max_log_range
        return self.log_range.value

    def _update_aspect_ratio(self, detection: AngularDetection) -> None:
        """A truncated width is only a lower bound on the aspect ratio, and a truncated height only an upper bound."""
        aspect_ratio = detection.width / detection.height
        is_width_informative = detection.has_full_width or aspect_ratio > self.aspect_ratio
        is_height_informative = detection.has_full_height or aspect_ratio < self.aspect_ratio
        if is_width_informative and is_height_informative:
            self.aspect_ratio += (aspect_ratio - self.aspect_ratio) / min(self.hit_count, 6)

    def _update_edges(self, detection: AngularDetection, previous_detection: AngularDetection, dt: float) -> None:
        edge_std = _compute_edge_std(detection)
        azimuth_rate = self.azimuth_rate_rad_s
        angular_width = 2 * math.atan(self.aspect_ratio * math.exp(-self.log_range.value) / 2)
        sides = (
            (self.left, self.right, -1, detection.left, detection.truncated_left, previous_detection.truncated_left),
            (self.right, self.left, 1, detection.right, detection.truncated_right, previous_detection.truncated_right),
        )
        for edge, opposite_edge, sign, measurement, is_truncated, was_truncated in sides:
            if is_truncated:
                # The image border is not the object's edge: measuring it would make passers-by look head-on.
                edge.value = sign * max(sign * measurement, sign * opposite_edge.value + angular_width)
                edge.rate = azimuth_rate - sign * self.log_range.rate * angular_width / 2
                edge.variance = opposite_edge.variance
                edge.covariance = opposite_edge.covariance
                edge.rate_variance = opposite_edge.rate_variance
            elif was_truncated:
                edge.value = measurement
            else:
                edge.update(measurement, edge_std, dt)


def _clip_rate(rate: float) -> float:
    return min(max(rate, -_MAX_RATE), _MAX_RATE)


def _compute_log_range_std(detection: AngularDetection) -> float:
    if not detection.has_full_height:
        return _RELATIVE_WIDTH_JITTER if detection.has_full_width else 2 * _RELATIVE_WIDTH_JITTER
    relative_jitter = _RELATIVE_HEIGHT_JITTER if detection.has_full_width else 2.5 * _RELATIVE_HEIGHT_JITTER
    pixel_jitter = _JITTER_PX * detection.pixel_angle / detection.height
    return math.hypot(relative_jitter, pixel_jitter, 0.05 * detection.width) * _compute_noise_factor(detection)


def _compute_edge_std(detection: AngularDetection) -> float:
    nominal_std = math.hypot(_JITTER_PX * detection.pixel_angle, 0.02 * detection.height, 0.04 * detection.width)
    return nominal_std * _compute_noise_factor(detection)


def _compute_noise_factor(detection: AngularDetection) -> float:
    """The detector is trained with varifocal loss, so its score predicts the accuracy of the box."""
    return 1 + 5 * max(HIGH_SCORE - detection.score, 0)
