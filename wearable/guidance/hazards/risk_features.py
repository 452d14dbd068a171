"""The risk model's inputs: named physical quantities of one approaching track."""

import math

from wearable.guidance.hazards.closest_approach import ClosestApproach
from wearable.guidance.hazards.trajectory_fit import fit_trajectory
from wearable.guidance.tracking.head_pose import HeadPoseEstimator
from wearable.guidance.tracking.track import Track
from wearable.object_classes import ObjectGroup


def compute_risk_features(
    track: Track,
    approach: ClosestApproach,
    ttc_s: float,
    head_pose: HeadPoseEstimator,
    bearing_deg: float,
    mount_right_deg: float,
    is_rider: bool,
) -> dict[str, float]:
    """Lateral values are positive towards the side on which the object passes, so left and right are symmetric.

    Values with a wide range are compressed by a logarithm, or by asinh if they are signed. The detection score is
    no feature: it changes with the detector, and a fit to it ignores vehicles whose headlights bloom.
    """
    detection = track.detection
    object_class = track.object_class
    side = math.copysign(1, approach.offset_m)
    features = {
        "is_person": float(object_class.group in (ObjectGroup.PERSON, ObjectGroup.DOG)),
        "is_two_wheeler": float(is_rider or object_class.group is ObjectGroup.TWO_WHEELER),
        "is_vehicle": float(object_class.group is ObjectGroup.VEHICLE),
        "ttc": math.log(max(ttc_s, 0.1)),
        "range": math.log(track.range_m),
        "closing_speed": math.log(approach.closing_speed_m_s),
        "closing_speed_z_score": math.asinh(approach.closing_speed_z_score),
        "offset": math.asinh(2 * abs(approach.offset_m)),
        "clearance": math.asinh(2 * approach.clearance_m),
        "clearance_std": math.log(approach.clearance_std_m + 0.05),
        "bearing": math.asinh(side * bearing_deg / 10),
        "aspect_ratio": math.log(track.aspect_ratio * object_class.height_m / object_class.width_m),
        "age": math.log(min(track.age_s, 4) + 0.2),
        "is_looming": float(track.is_looming()),
        "is_height_truncated": float(not detection.has_full_height),
        "is_width_truncated": float(not detection.has_full_width),
        "overlap_fraction": detection.overlap_fraction,
    }
    features |= _compute_box_features(track)
    path_bearing = math.remainder(track.azimuth - head_pose.mean_yaw + math.radians(mount_right_deg), math.tau)
    features |= _compute_path_features(track, side, path_bearing, head_pose.yaw_variance)
    fit = fit_trajectory(track)
    near_edge_miss_m, far_edge_miss_m = (
        (fit.left_miss_m, fit.right_miss_m) if side > 0 else (-fit.right_miss_m, -fit.left_miss_m)
    )
    for index, window in enumerate(("short", "long")):
        features |= {
            f"{window}_inverse_ttc": math.asinh(4 * fit.inverse_ttc[index]),
            f"{window}_near_edge_miss": math.asinh(2 * near_edge_miss_m[index]),
            f"{window}_far_edge_miss": math.asinh(2 * far_edge_miss_m[index]),
            f"{window}_tangent_miss": math.asinh(side * fit.tangent_miss_m[index]),
            f"{window}_turning_miss": math.asinh(side * fit.turning_miss_m[index] / 2),
            f"{window}_acceleration": math.asinh(2 * side * fit.acceleration_m_s2[index]),
            f"{window}_acceleration_std": math.log(fit.acceleration_std_m_s2[index]),
            f"{window}_aspect_rate": math.asinh(5 * fit.log_aspect_rate[index]),
            f"{window}_range_residual": math.log(fit.range_residual[index] + 0.3),
            f"{window}_lateral_residual": math.log(fit.lateral_residual[index] + 0.3),
        }
    return features


def _compute_box_features(track: Track) -> dict[str, float]:
    """Return the features that show whether the growth of the box can be trusted."""
    detection = track.detection
    quality = track.box_quality
    angular_width = max(track.right.value - track.left.value, detection.pixel_angle)
    return {
        "box_height": math.log(detection.height / detection.pixel_angle),
        "height_ratio": math.log(track.height_m / track.object_class.height_m),
        "is_top_truncated": float(detection.truncated_top),
        "mean_overlap_fraction": quality.overlap_fraction,
        "height_truncated_fraction": quality.height_truncated_fraction,
        "width_truncated_fraction": quality.width_truncated_fraction,
        "range_noise": math.log(track.log_range.noise_variance_scale + 0.3),
        "edge_noise": math.log((track.left.noise_variance_scale + track.right.noise_variance_scale) / 2 + 0.3),
        "width_growth_rate": math.asinh(4 * (track.right.rate - track.left.rate) / angular_width),
    }


def _compute_path_features(track: Track, side: float, path_bearing: float, yaw_variance: float) -> dict[str, float]:
    """Return the position and velocity across the direction of travel, from which the object is at `path_bearing`.

    Most objects move along the street, so their present offset predicts the passing offset with less noise than a rate.
    """
    sine = math.sin(path_bearing)
    lateral_speed_per_range = track.log_range.rate * sine + track.azimuth_rate_rad_s * math.cos(path_bearing)
    return {
        "path_bearing": math.asinh(10 * side * path_bearing),
        "path_offset": math.asinh(2 * side * sine * track.range_m),
        "path_distance": math.asinh(2 * abs(sine) * track.range_m),
        "path_lateral_speed": math.asinh(3 * side * lateral_speed_per_range * track.range_m),
        "yaw_std": math.log(math.degrees(math.sqrt(yaw_variance)) + 2),
    }
