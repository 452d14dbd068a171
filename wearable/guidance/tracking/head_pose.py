"""Estimation of the camera's orientation, and conversion of pixels to angular coordinates."""

import math

import numpy as np

from wearable.geometry.boxes import compute_overlap_fractions
from wearable.geometry.rotations import compute_euler_angles, make_rotation_matrix
from wearable.guidance.tracking.angular_detection import AngularDetection
from wearable.messages import Observation
from wearable.object_classes import EMPTY_CLASS_TABLE, ClassTable, get_object_class

_TRUNCATION_MARGIN = 0.008
"""A box edge within this fraction of the image's longer side from the border counts as truncated."""
_VERTICAL_TRUNCATION_MARGIN = 0.04
"""The same as a fraction of the box's height: the box of a truncated person often stops short of the border."""
_PITCH_PRIOR_STD_RAD = math.radians(4.5)
_GROUND_PITCH_BIAS_RAD = math.radians(1.5)
_GROUND_PITCH_CORRELATION_FACTOR = 5.0
"""The ground's pitch is already filtered, so about this many consecutive values share one error."""
_PITCH_TIME_CONSTANT_S = 15.0
_ROLL_TIME_CONSTANT_S = 3.0
_MEAN_YAW_TIME_CONSTANT_S = 4.0
_INITIAL_YAW_STD_RAD = math.radians(10)


class HeadPoseEstimator:
    """Integrates measured rotations. All angles are in radians.

    `yaw` is relative to the first frame. `pitch` and `roll` are relative to level, which a head keeps on average.
    """

    def __init__(self, mount_pitch: float = 0.0) -> None:
        self.yaw = 0.0
        self.pitch = mount_pitch
        self.roll = 0.0
        self.pitch_variance = _PITCH_PRIOR_STD_RAD**2
        self.yaw_rate: float | None = None
        """In radians per second; None if the latest rotation could not be measured."""
        self.mean_yaw = 0.0
        """The moving average of `yaw`, which approximates the direction of travel."""
        self.yaw_variance = _INITIAL_YAW_STD_RAD**2
        """About `mean_yaw`. It is large while the head scans, and after a change of direction."""
        self._mount_pitch = mount_pitch
        self._elapsed_s = 0.0

    def apply_rotation(self, rotation_rad: tuple[float, float, float] | None, dt: float) -> None:
        """Advance by `dt` seconds. `rotation_rad` is the measured rotation up, right and clockwise, or None."""
        self.yaw_rate = None
        if rotation_rad:
            up, right, clockwise = rotation_rad
            orientation = make_rotation_matrix(0, self.pitch, self.roll) @ make_rotation_matrix(right, up, clockwise)
            yaw_change, self.pitch, self.roll = compute_euler_angles(orientation)
            self.yaw += yaw_change
            self.yaw_rate = yaw_change / max(dt, 1e-3)
        decay = math.exp(-dt / _PITCH_TIME_CONSTANT_S)
        self.pitch = self._mount_pitch + (self.pitch - self._mount_pitch) * decay
        self.pitch_variance += (1 - decay**2) * (_PITCH_PRIOR_STD_RAD**2 - self.pitch_variance)
        self.roll *= math.exp(-dt / _ROLL_TIME_CONSTANT_S)
        self._update_mean_yaw(dt)

    def _update_mean_yaw(self, dt: float) -> None:
        self._elapsed_s += dt
        if dt <= 0:
            return
        deviation = math.remainder(self.yaw - self.mean_yaw, math.tau)
        gain = 1 - math.exp(-dt / _MEAN_YAW_TIME_CONSTANT_S)
        self.mean_yaw += max(gain, dt / self._elapsed_s) * deviation  # the plain mean, until enough time has elapsed
        self.yaw_variance += gain * (deviation**2 - self.yaw_variance)

    def correct_pitch(self, horizon_slope: float, noise_std: float, dt: float) -> None:
        """Correct `pitch` with a measurement that puts the horizon at `horizon_slope` instead of zero.

        `noise_std` is the standard deviation of one second's worth of such measurements.
        """
        # A Cauchy weight, because stairs and slopes give outliers.
        weight = dt / (1 + horizon_slope**2 / (self.pitch_variance + noise_std**2))
        gain = weight * self.pitch_variance / (weight * self.pitch_variance + noise_std**2)
        self.pitch -= gain * horizon_slope
        self.pitch_variance *= 1 - gain

    def fuse_ground_pitch(self, pitch: float, pitch_std: float) -> float:
        """Correct `pitch` with one measured from the optical flow of the ground, and return the change."""
        measurement_variance = _GROUND_PITCH_CORRELATION_FACTOR * pitch_std**2 + _GROUND_PITCH_BIAS_RAD**2
        gain = self.pitch_variance / (self.pitch_variance + measurement_variance)
        change = gain * (pitch - self.pitch)
        self.pitch += change
        self.pitch_variance = max(self.pitch_variance * (1 - gain), min(self.pitch_variance, _GROUND_PITCH_BIAS_RAD**2))
        return change

    def compute_view_extent(self, observation: Observation) -> tuple[float, float, float, float]:
        """Return the approximate left, bottom, right and top of the image, in the units of `AngularDetection`."""
        half_hfov, half_vfov = (math.atan(side / 2 / observation.focal_px) for side in observation.image_size)
        bottom, top = (math.tan(min(max(self.pitch + angle, -1.5), 1.5)) for angle in (-half_vfov, half_vfov))
        return self.yaw - half_hfov, bottom, self.yaw + half_hfov, top

    def compute_bearing(self, azimuth: float) -> float:
        """Return `azimuth` relative to the direction of the head, from -pi to pi."""
        return math.remainder(azimuth - self.yaw, math.tau)

    def compute_direction(self, x: float, y: float, observation: Observation) -> tuple[float, float]:
        """Return the azimuth and the elevation of the pixel at `x`, `y`."""
        ray = x - observation.image_size[0] / 2, y - observation.image_size[1] / 2, observation.focal_px
        right, down, forward = (make_rotation_matrix(0, self.pitch, self.roll) @ ray).tolist()
        return self.yaw + math.atan2(right, forward), math.atan2(-down, math.hypot(right, forward))

    def convert_detections(
        self, observation: Observation, class_table: ClassTable = EMPTY_CLASS_TABLE
    ) -> list[AngularDetection]:
        detections = observation.detections
        if not len(detections):
            return []
        width, height = observation.image_size
        x1, y1, x2, y2 = ((detections.boxes - (width / 2, height / 2) * 2) / observation.focal_px).T
        centre_x = (x1 + x2) / 2
        centre_y = (y1 + y2) / 2
        # Shape (3, 4, N): the rays through the midpoints of each box's left, bottom, right and top edges.
        rays = np.array([[x1, centre_x, x2, centre_x], [centre_y, y2, centre_y, y1], np.ones((4, len(detections)))])
        x, y, z = (make_rotation_matrix(0, self.pitch, self.roll) @ rays.reshape(3, -1)).reshape(rays.shape)
        azimuth_rows = (self.yaw + np.arctan2(x, z)).T.tolist()
        slope_rows = (-y / (np.hypot(x, z) + 1e-9)).T.tolist()
        margin_px = _TRUNCATION_MARGIN * max(width, height)
        rows = zip(
            detections.labels,
            detections.scores.tolist(),
            detections.boxes.tolist(),
            azimuth_rows,
            slope_rows,
            compute_overlap_fractions(detections.boxes).tolist(),
            strict=True,
        )
        return [
            AngularDetection(
                label=label,
                object_class=get_object_class(label, class_table),
                score=score,
                box=(left_px, top_px, right_px, bottom_px),
                left=min(azimuths[0], azimuths[2]),
                bottom=slopes[1],
                right=max(azimuths[0], azimuths[2]),
                top=slopes[3],
                truncated_left=left_px < margin_px,
                truncated_top=top_px < max(margin_px, _VERTICAL_TRUNCATION_MARGIN * (bottom_px - top_px)),
                truncated_right=right_px > width - margin_px,
                truncated_bottom=height - bottom_px
                < max(margin_px, _VERTICAL_TRUNCATION_MARGIN * (bottom_px - top_px)),
                pixel_angle=1 / observation.focal_px,
                overlap_fraction=overlap_fraction,
            )
            for label, score, (left_px, top_px, right_px, bottom_px), azimuths, slopes, overlap_fraction in rows
        ]
