"""A track's predicted closest approach to the wearer, in metres and seconds, with its uncertainty."""

import math
from dataclasses import dataclass

from wearable.guidance.tracking.track import HIGH_SCORE, Track
from wearable.object_classes import ObjectGroup

FAST_WHEELED_SPEED_M_S = 2.6
_FAST_PEDESTRIAN_SPEED_M_S = 4.2
_MIN_CLOSING_SPEED_M_S = 0.35


@dataclass(frozen=True, slots=True, kw_only=True)
class ClosestApproach:
    closing_speed_m_s: float
    closing_speed_z_score: float
    ttc_s: float | None
    """The time to the closest approach; None unless the object is approaching."""
    offset_m: float
    """How far to the right of the camera the object's centre will pass."""
    half_width_m: float
    clearance_std_m: float
    is_fast: bool

    @property
    def clearance_m(self) -> float:
        """The distance from the camera to the object's nearest edge as it passes; negative if it covers the camera."""
        return abs(self.offset_m) - self.half_width_m


def compute_closest_approach(track: Track, is_rider: bool) -> ClosestApproach:
    """Extrapolate `track` at constant velocity. `is_rider` is True for a person on a two-wheeler."""
    object_class = track.object_class
    range_m = track.range_m
    log_range_rate = track.log_range.rate
    azimuth_rate = track.azimuth_rate_rad_s
    speed_per_range = math.hypot(log_range_rate, azimuth_rate) + 1e-9
    offset_per_azimuth_rate = range_m / speed_per_range
    half_width_m = object_class.width_m / 2
    if object_class.group is not ObjectGroup.PERSON:  # a person's edges move with their limbs, so use only the centre
        # The edge that passes nearest is the far corner, which is more distant than the box height implies.
        far_corner_factor = min((1 + 0.7 * object_class.length_m / range_m) ** 2, 3)
        measured_width_m = offset_per_azimuth_rate * (track.right.rate - track.left.rate)
        width_m = min(max(measured_width_m, object_class.width_m), object_class.length_m)
        offset_per_azimuth_rate *= far_corner_factor
        half_width_m = width_m * far_corner_factor / 2

    closing_speed_m_s = -log_range_rate * range_m
    closing_speed_std_m_s = math.sqrt(track.log_range.rate_variance) * range_m
    is_fast = _is_fast(track, is_rider, closing_speed_std_m_s)
    ttc_s = -log_range_rate / speed_per_range**2
    return ClosestApproach(
        closing_speed_m_s=closing_speed_m_s,
        closing_speed_z_score=closing_speed_m_s / closing_speed_std_m_s,
        ttc_s=ttc_s if closing_speed_m_s > _MIN_CLOSING_SPEED_M_S else None,
        offset_m=offset_per_azimuth_rate * azimuth_rate,
        half_width_m=half_width_m,
        clearance_std_m=offset_per_azimuth_rate * math.sqrt(min(track.left.rate_variance, track.right.rate_variance)),
        is_fast=is_fast,
    )


def _is_fast(track: Track, is_rider: bool, speed_std_m_s: float) -> bool:
    """Return whether the relative speed exceeds what walking explains."""
    if is_rider:  # a rider is known to be moving, so less evidence is required
        return track.speed_m_s + speed_std_m_s > FAST_WHEELED_SPEED_M_S
    if track.object_class.is_wheeled:  # a distant parked car's range rate is noisy, so two deviations are required
        return track.speed_m_s - speed_std_m_s > FAST_WHEELED_SPEED_M_S
    # The low-score box of a half-occluded person grows as if they were running.
    return track.speed_m_s - speed_std_m_s > _FAST_PEDESTRIAN_SPEED_M_S and track.score >= HIGH_SCORE
