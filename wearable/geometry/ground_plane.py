"""Ego-motion relative to the ground plane, from point correspondences between consecutive keyframes.

An iterated extended Kalman filter estimates pitch, roll, rotation and translation together. Points on the ground have
a depth that follows from the camera height, so they fix the speed and the attitude. Other static points have an
unknown depth, so they constrain only the rotation and the direction of the translation.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from wearable.geometry.rotations import compute_euler_angles, make_rotation_matrix
from wearable.messages import FloatArray
from wearable.walkway_messages import EgoMotion

# The parameter vector: pitch and roll at the previous keyframe; velocity right, forward and down in its level frame;
# and a correction to the predicted rotation as yaw, pitch and roll. The first four persist between keyframes.
_PARAMETER_COUNT = 8
_STATE_SIZE = 4
_FINITE_DIFFERENCE_STEP = 1e-5
_PERTURBATIONS = np.vstack([np.zeros(_PARAMETER_COUNT), np.eye(_PARAMETER_COUNT) * _FINITE_DIFFERENCE_STEP])

_INITIAL_STATE_STD = np.array([math.radians(10), math.radians(3), 0.5, 1.0])
_INITIAL_SPEED_M_S = 0.7
_STATE_NOISE_PER_SQRT_S = np.array([math.radians(0.6), math.radians(0.6), 0.35, 0.35])
_VERTICAL_SPEED_STD_M_S = 0.1
"""The head bobs with each step, but on average it moves parallel to the ground."""
_ROTATION_STD_RAD = math.radians(1.5)
_MIN_ATTITUDE_FORWARD_SPEED_M_S = 0.35
"""Sideways speed does not count, because a vehicle that crosses the image imitates it."""
_FIXED_ATTITUDE_VARIANCE = 1e-8
_PITCH_BIAS_GAIN = 0.4
_ROLL_TIME_CONSTANT_S = 4.0
_MIN_POINT_COUNT = 12
_FULL_SCALE_GROUND_POINT_COUNT = 12
_GROUND_DEPTH_RELATIVE_STD = 0.05
_FAR_OUTLIER_RATIO = 0.85
_FAR_OUTLIER_EXPONENT = 4
_MAX_INVERSE_DEPTH_PER_M = 2.0
_NOISE_SCHEDULE = (10.0, 5.0, 2.5, 1.5, 1.0, 1.0)
"""Multiples of the point noise for successive iterations, so that the robust loss narrows gradually."""
_CAUCHY_SCALE = 2.0
_CORRELATED_ERROR_FACTOR = 0.25
"""Lens distortion, rolling shutter and uneven ground are shared by many points, which lowers their information."""
_STATIONARY_PARALLAX_SIGMAS = 1.5
_STATIONARY_SPEED_DECAY = 0.5
_MIN_EXPANSION = 0.01
"""Per keyframe. It corresponds to a time to contact of 20 s."""


@dataclass(frozen=True)
class PointMatches:
    """Coordinates are tangents right and down from the optical axis."""

    current_points: FloatArray
    """(N, 2)"""
    previous_points: FloatArray
    """(N, 2)"""
    is_ground: NDArray[np.bool_]
    """(N,) as labelled by the mask."""
    noise_std: float


@dataclass(frozen=True)
class RelativePose:
    """A point `x` in the current camera's axes is `rotation @ x + translation_m` in an earlier camera's axes."""

    rotation: FloatArray
    translation_m: FloatArray

    def compose(self, later: "RelativePose") -> "RelativePose":
        """Extend this pose by the motion that followed it."""
        return RelativePose(self.rotation @ later.rotation, self.rotation @ later.translation_m + self.translation_m)


class GroundPlaneEstimator:
    def __init__(self, camera_height_m: float, initial_pitch_rad: float = 0.0) -> None:
        self._camera_height_m = camera_height_m
        self._state = np.array([initial_pitch_rad, 0.0, 0.0, _INITIAL_SPEED_M_S])
        self._covariance = np.diag(_INITIAL_STATE_STD**2)
        self._pitch_bias_rad_s = 0.0
        self.ego_motion = EgoMotion(initial_pitch_rad, 0.0, float(_INITIAL_STATE_STD[0]))

    def predict_previous_points(
        self, points: FloatArray, is_ground: NDArray[np.bool_], rotation: FloatArray, interval_s: float
    ) -> FloatArray:
        """Return where (N, 2) `points` were `interval_s` ago at constant velocity. Non-ground points count as far."""
        parameters = np.append(self._state, np.zeros(_PARAMETER_COUNT - _STATE_SIZE))[None]
        rotation = self._remove_pitch_bias(rotation, interval_s)
        rays, translations, inverse_depths = self._transform_rays(parameters, points, rotation, interval_s)
        previous_points: FloatArray = _project_rays(rays, translations, inverse_depths * is_ground)[0]
        return previous_points.T

    def update(self, matches: PointMatches, rotation: FloatArray, interval_s: float) -> RelativePose:
        """Advance `ego_motion` by one keyframe. `rotation` is the (3, 3) predicted rotation of the relative pose."""
        prior = np.append(self._state, np.zeros(_PARAMETER_COUNT - _STATE_SIZE))
        covariance = np.diag([0.0] * _STATE_SIZE + [_VERTICAL_SPEED_STD_M_S**2] + [_ROTATION_STD_RAD**2] * 3)
        covariance[:_STATE_SIZE, :_STATE_SIZE] = self._covariance + np.diag(_STATE_NOISE_PER_SQRT_S**2 * interval_s)
        rotation = self._remove_pitch_bias(rotation, interval_s)
        parameters: FloatArray = prior
        is_tracked = False
        if len(matches.is_ground) >= _MIN_POINT_COUNT:
            solution = self._solve_posterior(matches, rotation, interval_s, prior, covariance)
            if solution is not None and abs(solution[0][3]) < _MIN_ATTITUDE_FORWARD_SPEED_M_S:
                solution = self._solve_with_fixed_attitude(matches, rotation, interval_s, prior, covariance)
            if solution is not None:
                parameters, covariance = solution
                is_tracked = True
                self._pitch_bias_rad_s -= _PITCH_BIAS_GAIN * float(parameters[6]) / interval_s

        rotation = make_rotation_matrix(*parameters[5:]) @ rotation
        previous_attitude = make_rotation_matrix(0.0, parameters[0], parameters[1])
        yaw_change, pitch, roll = compute_euler_angles(previous_attitude @ rotation)
        velocity = parameters[[2, 4, 3]]
        right_m_s, _, forward_m_s = (velocity @ make_rotation_matrix(yaw_change, 0.0, 0.0)).tolist()
        self._state = np.array([pitch, roll * math.exp(-interval_s / _ROLL_TIME_CONSTANT_S), right_m_s, forward_m_s])
        self._covariance = covariance[:_STATE_SIZE, :_STATE_SIZE]
        if not is_tracked:
            self._covariance += np.diag([_ROTATION_STD_RAD**2, _ROTATION_STD_RAD**2, 0, 0])
        self.ego_motion = EgoMotion(
            pitch_rad=pitch,
            roll_rad=roll,
            pitch_std_rad=math.sqrt(covariance[0, 0]),
            yaw_change_rad=yaw_change,
            right_m=right_m_s * interval_s,
            forward_m=forward_m_s * interval_s,
            is_tracked=is_tracked,
        )
        return RelativePose(rotation, velocity @ previous_attitude * interval_s)

    def reset_attitude(self, pitch_rad: float) -> None:
        """Start again from a rough `pitch_rad` and no roll. The velocity is kept, with its initial uncertainty."""
        self._state[:2] = (pitch_rad, 0.0)
        self._covariance = np.diag(_INITIAL_STATE_STD**2)
        self.ego_motion = replace(
            self.ego_motion, pitch_rad=pitch_rad, roll_rad=0.0, pitch_std_rad=float(_INITIAL_STATE_STD[0])
        )

    def _remove_pitch_bias(self, rotation: FloatArray, interval_s: float) -> FloatArray:
        """When ground fills the image, the frame-to-frame estimate mistakes its flow for a steady upward pitch."""
        return np.asarray(make_rotation_matrix(0.0, -self._pitch_bias_rad_s * interval_s, 0.0) @ rotation)

    def _solve_with_fixed_attitude(
        self, matches: PointMatches, rotation: FloatArray, interval_s: float, prior: FloatArray, covariance: FloatArray
    ) -> tuple[FloatArray, FloatArray] | None:
        """A short baseline says nothing of the plane's tilt, and a free fit would tilt it to explain other errors."""
        variances = covariance.diagonal().copy()
        attitude_variances = variances[:2].copy()
        variances[:2] = _FIXED_ATTITUDE_VARIANCE
        solution = self._solve_posterior(matches, rotation, interval_s, prior, np.diag(variances))
        if solution is not None:
            solution[1][[0, 1], [0, 1]] = np.minimum(attitude_variances, _INITIAL_STATE_STD[:2] ** 2)
        return solution

    def _solve_posterior(
        self, matches: PointMatches, rotation: FloatArray, interval_s: float, prior: FloatArray, covariance: FloatArray
    ) -> tuple[FloatArray, FloatArray] | None:
        """Return the posterior parameters and covariance, or None if too few matches agree with any motion."""
        prior_information = np.linalg.inv(covariance)
        parameters = prior.copy()
        observed = matches.previous_points.T
        for noise_multiple in _NOISE_SCHEDULE:
            rays, translations, ground_inverse_depths = self._transform_rays(
                parameters + _PERTURBATIONS, matches.current_points, rotation, interval_s
            )
            # Each point can move only along its epipolar line, by an amount that depends on its inverse depth.
            ray = rays[0]
            translation = translations[0]
            flow = observed - ray[:2] / ray[2]
            flow_per_inverse_depth = (translation[:2] - observed * translation[2]) / ray[2]
            flow_gain = np.hypot(*flow_per_inverse_depth) + 1e-9
            along = flow_per_inverse_depth / flow_gain
            measured_inverse_depths = (flow * along).sum(axis=0) / flow_gain
            free_inverse_depths = measured_inverse_depths.clip(0, _MAX_INVERSE_DEPTH_PER_M)
            inverse_depths = np.where(matches.is_ground, ground_inverse_depths, free_inverse_depths)

            errors = _project_rays(rays, translations, inverse_depths) - observed
            along_errors = errors[:, 0] * along[0] + errors[:, 1] * along[1]
            across_errors = errors[:, 1] * along[0] - errors[:, 0] * along[1]
            noise_std = matches.noise_std * noise_multiple
            along_std = np.hypot(noise_std, _GROUND_DEPTH_RELATIVE_STD * noise_multiple * inverse_depths[0] * flow_gain)
            has_fixed_depth = matches.is_ground | (free_inverse_depths != measured_inverse_depths)
            residuals = np.hstack([along_errors * has_fixed_depth / along_std, across_errors / noise_std])
            point_weights = 1 / (1 + (residuals[0] ** 2).reshape(2, -1).sum(axis=0) / _CAUCHY_SCALE**2)
            # The mask also calls a reflection or a lower level ground, and both are farther than the plane.
            is_too_far = matches.is_ground & (measured_inverse_depths < _FAR_OUTLIER_RATIO * ground_inverse_depths[0])
            point_weights = np.where(is_too_far, point_weights**_FAR_OUTLIER_EXPONENT, point_weights)
            jacobian = (residuals[1:] - residuals[0]) / _FINITE_DIFFERENCE_STEP
            weighted_jacobian = jacobian * np.tile(point_weights * _CORRELATED_ERROR_FACTOR, 2)
            # The prior is loosened with the noise, or the early iterations would not leave it.
            iteration_prior = prior_information / noise_multiple
            information = weighted_jacobian @ jacobian.T + iteration_prior
            gradient = weighted_jacobian @ residuals[0] + iteration_prior @ (parameters - prior)
            parameters -= np.linalg.solve(information, gradient)

        is_inlier = point_weights > 0.5
        if is_inlier.sum() < max(_MIN_POINT_COUNT - 2, len(is_inlier) / 4):
            return None
        # Without ground points the speed is unobservable, and the fit would shrink it with each sway of the head.
        scale_confidence = min((is_inlier & matches.is_ground).sum() / _FULL_SCALE_GROUND_POINT_COUNT, 1.0) ** 2
        assumed_speed_m_s = math.hypot(*prior[2:4])
        if np.quantile(np.hypot(*flow)[is_inlier], 0.8) < _STATIONARY_PARALLAX_SIGMAS * matches.noise_std:
            # Any speed explains a static image if every point is far away, but stopping is the likelier cause.
            assumed_speed_m_s *= _STATIONARY_SPEED_DECAY
        elif assumed_speed_m_s < _INITIAL_SPEED_M_S and _is_expanding(flow, matches):
            assumed_speed_m_s = (assumed_speed_m_s + _INITIAL_SPEED_M_S) / 2
        fitted_speed_m_s = math.hypot(*parameters[2:4]) + 1e-6
        parameters[2:5] *= scale_confidence + (1 - scale_confidence) * assumed_speed_m_s / fitted_speed_m_s
        return parameters, np.linalg.inv(information)

    def _transform_rays(
        self, parameters: FloatArray, points: FloatArray, rotation: FloatArray, interval_s: float
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Evaluate (P, 8) `parameters` for (N, 2) current `points`, in the previous camera's axes.

        Returns (P, 3, N) rays, (P, 3, 1) translations, and the (P, N) inverse depths at which the rays meet the ground.
        """
        rows = parameters.tolist()
        attitudes = np.array([make_rotation_matrix(0.0, row[0], row[1]) for row in rows])
        rotations = np.array([make_rotation_matrix(*row[5:]) for row in rows]) @ rotation
        rays = rotations[:, :, :2] @ points.T + rotations[:, :, 2:]
        translations = attitudes.transpose(0, 2, 1) @ parameters[:, [2, 4, 3], None] * interval_s
        inverse_depths = (attitudes[:, 1:2] @ rays)[:, 0] / self._camera_height_m
        return rays, translations, inverse_depths


def _is_expanding(flow: FloatArray, matches: PointMatches) -> bool:
    """Whether the (2, N) backward `flow`, with the rotation removed, shows that the camera moves forward."""
    offsets = (matches.current_points - matches.current_points.mean(axis=0)).T
    expansions = -(flow * offsets).sum(axis=0) / ((offsets**2).sum(axis=0) + 1e-3)
    return bool(np.median(expansions) > _MIN_EXPANSION)


def _project_rays(rays: FloatArray, translations: FloatArray, inverse_depths: FloatArray) -> FloatArray:
    """Return the (P, 2, N) image tangents of the points at `inverse_depths` along `rays`."""
    points = rays + translations * inverse_depths[:, None]
    return np.asarray(points[:, :2] / np.maximum(points[:, 2:], 0.05))
