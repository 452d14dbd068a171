"""Rules that reject detections which are not objects in the wearer's way, however their boxes grow."""

import math
from dataclasses import dataclass
from statistics import linear_regression

import numpy as np

from wearable.guidance.tracking.track import Track
from wearable.object_classes import ObjectGroup
from wearable.walkway_messages import PROFILE_COLUMN_COUNT, FreeSpaceProfile, SurfaceClass

_EMERGENCE_DURATION_S = 0.7
_VEHICLE_EMERGENCE_DURATION_S = 1.2
_CONFIDENCE_HEIGHTS_PX = (30, 70)
_FULL_CONFIDENCE_SCORES = (0.45, 0.65)
_MAX_EMERGENCE_TTC_S = 2.0
_MIN_VISIBLE_FRACTION = 0.6
_MAX_SLIVER_WIDTH = 0.4
"""A box with a larger angular width is an object close by, which must be assessed however much of it is cut off."""
_MIN_OVERHEAD_SLOPE = 0.02
_MIN_RISE_PER_HEIGHT = 0.0
"""The box of an object on the ground gives about -1: its bottom falls as fast as its height grows."""
_MIN_TRUNCATED_AGE_S = 1.2
_MIN_FIRST_RANGE_M = 1.5
_MAX_PROFILE_AGE_S = 0.5
_MAX_WALL_RANGE_RATIO = 0.6
_MIN_WALL_COLUMN_FRACTION = 0.8


@dataclass(frozen=True)
class FreeSpaceSnapshot:
    t: float
    yaw: float
    """The head's yaw at time `t`."""
    profile: FreeSpaceProfile


def compute_box_confidence(track: Track) -> float:
    """Return a factor up to one for the risk of a track whose low score means that its boxes may be wrong.

    A small or dazzling object scores low even when its box is right. A large one does not.
    """
    height_px = track.detection.height / track.detection.pixel_angle
    return min(track.score / float(np.interp(height_px, _CONFIDENCE_HEIGHTS_PX, _FULL_CONFIDENCE_SCORES)), 1)


def is_emerging(track: Track, ttc_s: float) -> bool:
    """Return whether a new box may be growing only because its object is coming into view.

    That is so if it grows implausibly fast, as from behind another object, or if a vehicle crosses the image border.
    """
    is_growing_fast = ttc_s < _MAX_EMERGENCE_TTC_S
    if not track.object_class.is_wheeled:
        return is_growing_fast and track.age_s < _EMERGENCE_DURATION_S
    return (is_growing_fast or not track.detection.has_full_width) and track.age_s < _VEHICLE_EMERGENCE_DURATION_S


def is_mostly_out_of_view(track: Track) -> bool:
    """Return whether a side of the image cuts off so much of the object that its box says little about its course."""
    detection = track.detection
    full_width = track.aspect_ratio * math.exp(-track.log_range.value)
    is_one_side_truncated = detection.truncated_left != detection.truncated_right
    return is_one_side_truncated and detection.width < min(_MIN_VISIBLE_FRACTION * full_width, _MAX_SLIVER_WIDTH)


def is_overhead(track: Track) -> bool:
    """Return whether a "person" is above the wearer's head, on a poster or a balcony.

    A camera that is tilted down also puts boxes above the assumed horizon, so the bottom edge must be rising too.
    """
    if track.object_class.group is not ObjectGroup.PERSON or track.detection.bottom < _MIN_OVERHEAD_SLOPE:
        return False
    heights, bottoms = zip(*track.vertical_samples, strict=True)
    has_grown = max(heights) > 1.1 * min(heights)
    return has_grown and linear_regression(heights, bottoms).slope > _MIN_RISE_PER_HEIGHT


def is_own_hand(track: Track) -> bool:
    """Return whether a "person" is more likely a hand or a sleeve near the lens.

    A hand enters across the image border, and within a second is as large as a person at arm's length. A person who
    is that near either approached from further away, or arrived too suddenly for a warning to help.
    """
    if track.object_class.group is not ObjectGroup.PERSON or track.has_observed_full_height:
        return False
    return track.age_s < _MIN_TRUNCATED_AGE_S or track.max_settled_range_m < _MIN_FIRST_RANGE_M


def is_behind_wall(track: Track, free_space: FreeSpaceSnapshot | None) -> bool:
    """Return whether the ground ends at a building well before the object, as for a reflection in a shop window."""
    if free_space is None or track.last_seen_t - free_space.t > _MAX_PROFILE_AGE_S:
        return False
    profile = free_space.profile
    tangents = np.array([math.tan(edge.value - free_space.yaw) for edge in (track.left, track.right)])
    first, last = ((tangents / profile.half_width_tan + 1) / 2 * PROFILE_COLUMN_COUNT).clip(0, PROFILE_COLUMN_COUNT - 1)
    columns = slice(int(first), int(last) + 1)
    is_wall = profile.obstacle_class[columns] == SurfaceClass.STRUCTURE
    is_nearer = profile.obstacle_m[columns] < _MAX_WALL_RANGE_RATIO * track.range_m
    return bool(np.count_nonzero(is_wall & is_nearer) > _MIN_WALL_COLUMN_FRACTION * len(is_wall))
