"""A Kalman filter for one value and its rate. It uses plain floats because each track runs four per frame."""

import math
from dataclasses import dataclass

ERROR_CORRELATION_S = 0.1
"""A detector repeats its errors on near-identical frames, so measurements closer than this share their weight."""
_MIN_NOISE_VARIANCE_SCALE = 0.6
_DOWNWEIGHT_Z_SCORE = 1.7
"""A measurement with a larger normalised innovation has its noise inflated."""
_OUTLIER_Z_SCORE = 3.0
_STEP_CHANGE_DURATION_S = 0.25
"""Outliers of one sign that persist for this long are a step change of the value."""


@dataclass(slots=True)
class KalmanFilter1D:
    """A constant-velocity filter with adaptive measurement noise and outlier rejection.

    The caller advances `value` and `rate` with its own motion model, and then calls `grow_covariance`.
    """

    value: float
    variance: float
    rate_variance: float
    rate: float = 0.0
    covariance: float = 0.0
    noise_variance_scale: float = 1.0
    """The observed variance of the measurements as a multiple of the nominal variance."""
    _last_residual: float = 0.0
    _outlier_duration_s: float = 0.0

    def grow_covariance(self, dt: float, value_noise: float, rate_noise: float, rate_growth: float = 1.0) -> None:
        """Propagate the covariance over `dt` seconds.

        `value_noise` and `rate_noise` are the process noise's standard deviations after one second. `rate_growth` is
        the derivative of the new rate with respect to the old one.
        """
        self.variance += dt * (2 * self.covariance + dt * self.rate_variance + value_noise**2)
        self.covariance = (self.covariance + dt * self.rate_variance) * rate_growth
        self.rate_variance = self.rate_variance * rate_growth**2 + dt * rate_noise**2

    def update(self, measurement: float, nominal_std: float, dt: float) -> None:
        """Correct the state with a `measurement` taken `dt` seconds after the previous one."""
        innovation = measurement - self.value
        noise_variance = self._estimate_noise_variance(innovation, nominal_std, dt)
        z_score = abs(innovation) / math.sqrt(self.variance + noise_variance)
        is_repeated_outlier = z_score > _OUTLIER_Z_SCORE and innovation * self._last_residual > 0
        self._outlier_duration_s = self._outlier_duration_s + dt if is_repeated_outlier else 0.0
        if self._outlier_duration_s >= _STEP_CHANGE_DURATION_S:
            # A step change, such as legs emerging from behind a car, must move the value and not the rate.
            self.variance += innovation**2
            self.rate_variance *= 2
        else:
            noise_variance *= max(z_score / _DOWNWEIGHT_Z_SCORE, 1) ** 2
        noise_variance *= max(ERROR_CORRELATION_S / max(dt, 1e-3), 1)
        innovation_variance = self.variance + noise_variance
        self.value += self.variance / innovation_variance * innovation
        self.rate += self.covariance / innovation_variance * innovation
        self.rate_variance -= self.covariance**2 / innovation_variance
        self.covariance *= noise_variance / innovation_variance
        self.variance *= noise_variance / innovation_variance
        self._last_residual = measurement - self.value

    def _estimate_noise_variance(self, innovation: float, nominal_std: float, dt: float) -> float:
        """Update `noise_variance_scale` from the difference of consecutive residuals, and return the variance."""
        scale_sample = (innovation - self._last_residual) ** 2 / (2 * nominal_std**2 + self.rate_variance * dt**2)
        clipped_sample = min(scale_sample, 6 * self.noise_variance_scale + 2)
        self.noise_variance_scale += (clipped_sample - self.noise_variance_scale) / 10
        return nominal_std**2 * max(self.noise_variance_scale, _MIN_NOISE_VARIANCE_SCALE)
