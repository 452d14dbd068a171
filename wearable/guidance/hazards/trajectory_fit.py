"""Weighted least-squares fits to a track's recent measurements, in metres.

The Kalman filters assume a constant velocity. These fits add the lateral acceleration of a turning vehicle, and
residuals that show how well the boxes agree with any smooth motion. The frame's y axis is the current line of sight.
"""

from dataclasses import dataclass

import numpy as np

from wearable.guidance.tracking.track import HISTORY_DURATION_S, Track
from wearable.messages import FloatArray

_WINDOWS_S = np.array([[1.1], [HISTORY_DURATION_S]])
_MAX_TIME_TO_GO_S = 10.0
_LINEAR_PRIOR = np.diag([1e-6, 10.0**-2])
_QUADRATIC_PRIOR = np.diag([1e-6, 10.0**-2, 3.0**-2])
"""Precisions of the position, velocity and acceleration, which keep a fit to few samples finite."""


@dataclass(frozen=True, kw_only=True)
class TrajectoryFit:
    """Each array has shape (2,): the short window's value, then the long window's. Right is positive."""

    inverse_ttc: FloatArray
    left_miss_m: FloatArray
    """Where the left edge will pass the camera at the window's mean velocity."""
    right_miss_m: FloatArray
    tangent_miss_m: FloatArray
    """Where the centre will pass if the object stops turning now."""
    turning_miss_m: FloatArray
    """Where the centre will pass if the lateral acceleration continues."""
    acceleration_m_s2: FloatArray
    acceleration_std_m_s2: FloatArray
    log_aspect_rate: FloatArray
    """Negative while a vehicle turns to face the camera."""
    range_residual: FloatArray
    """The root mean square residual, in standard deviations of the measurements."""
    lateral_residual: FloatArray


def fit_trajectory(track: Track) -> TrajectoryFit:
    times, log_ranges, log_range_stds, lefts, rights, edge_stds, weights = np.array(track.samples).T
    times = times - times[-1]
    ranges_m = track.height_m * np.exp(log_ranges)
    edge_angles = np.stack([lefts, rights], axis=1) - track.azimuth
    depths_m = ranges_m * np.cos(edge_angles.mean(axis=1).clip(-1.2, 1.2))
    window_weights = np.where(-times <= _WINDOWS_S, weights, 0)
    design = np.stack([np.ones_like(times), times, times**2 / 2], axis=1)
    linear_design = design[:, :2]

    depth_weights = window_weights / (log_range_stds * track.range_m) ** 2
    log_aspects = np.log(np.maximum(rights - lefts, 1e-4)) + log_ranges
    radial, _, range_residual = _solve_least_squares(
        linear_design, np.stack([depths_m, log_aspects], 1), depth_weights, _LINEAR_PRIOR
    )
    depth_m = np.maximum(radial[:, 0, 0], 0.1)
    inverse_ttc = -radial[:, 1, 0] / depth_m
    time_to_go_s = 1 / np.maximum(inverse_ttc, 1 / _MAX_TIME_TO_GO_S)

    # The long window's depths scale both lateral fits, because range noise would otherwise look like swerving.
    smooth_depths_m = np.maximum(linear_design @ radial[1, :, 0], 0.1)
    edges_m = smooth_depths_m[:, None] * np.tan(edge_angles.clip(-1.2, 1.2))
    lateral_weights = window_weights / (edge_stds * smooth_depths_m) ** 2
    edge_lines, _, _ = _solve_least_squares(linear_design, edges_m, lateral_weights, _LINEAR_PRIOR)
    left_miss_m, right_miss_m = (edge_lines[:, 0] + edge_lines[:, 1] * time_to_go_s[:, None]).T
    centres_m = edges_m.mean(axis=1, keepdims=True)
    parabola, covariance, lateral_residual = _solve_least_squares(design, centres_m, lateral_weights, _QUADRATIC_PRIOR)
    position_m, velocity_m_s, acceleration_m_s2 = parabola[..., 0].T
    tangent_miss_m = position_m + velocity_m_s * time_to_go_s
    return TrajectoryFit(
        inverse_ttc=inverse_ttc,
        left_miss_m=left_miss_m,
        right_miss_m=right_miss_m,
        tangent_miss_m=tangent_miss_m,
        turning_miss_m=tangent_miss_m + acceleration_m_s2 * time_to_go_s**2 / 2,
        acceleration_m_s2=acceleration_m_s2,
        acceleration_std_m_s2=np.sqrt(covariance[:, 2, 2]),
        log_aspect_rate=radial[:, 1, 1],
        range_residual=range_residual,
        lateral_residual=lateral_residual,
    )


def _solve_least_squares(
    design: FloatArray, targets: FloatArray, weights: FloatArray, prior: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Fit `targets` (N, T) on `design` (N, P) once for each row of `weights` (W, N).

    Returns the coefficients (W, P, T), their covariance (W, P, P), and the first target's weighted RMS residual (W,).
    """
    weighted_design = design.T * weights[:, None]
    covariance = np.linalg.inv(weighted_design @ design + prior)
    coefficients = covariance @ (weighted_design @ targets)
    residuals = (design @ coefficients - targets)[..., 0]
    mean_square = (weights * residuals**2).sum(axis=1) / np.count_nonzero(weights, axis=1)
    return coefficients, covariance, np.sqrt(mean_square)
