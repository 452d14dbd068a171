"""One camera's observations to hazards: the position, course and warning level of each tracked object."""

import math
from dataclasses import dataclass, field, replace

from wearable.config import Profile
from wearable.guidance.hazards.closest_approach import FAST_WHEELED_SPEED_M_S, ClosestApproach, compute_closest_approach
from wearable.guidance.hazards.plausibility import (
    FreeSpaceSnapshot,
    compute_box_confidence,
    is_behind_wall,
    is_emerging,
    is_mostly_out_of_view,
    is_overhead,
    is_own_hand,
)
from wearable.guidance.hazards.profiles import is_notice_suppressed, is_peripheral_pass
from wearable.guidance.hazards.risk_features import compute_risk_features
from wearable.guidance.hazards.risk_model import Risk, predict_risk
from wearable.guidance.hazards.warning_level import WarningConfig, WarningLevelFilter, WarningThresholds
from wearable.guidance.id_allocator import IdAllocator
from wearable.guidance.tracking.track import Track
from wearable.guidance.tracking.tracker import Tracker, TrackerConfig
from wearable.messages import Direction, Hazard, Observation, WarningLevel
from wearable.object_classes import EMPTY_CLASS_TABLE, ClassTable, ObjectGroup

_GROUND_CORRIDOR_HALF_WIDTH_M = 0.3
_GROUND_CORRIDOR_PROBABILITY = 0.63
"""Enough for a notice about an obstacle, but not for an urgent warning."""
_MIN_GROUND_SCORE = 0.5
_SIDE_BEARING_DEG = 15.0
_MAX_TTC_S = 15.0
_MIN_SLOW_TTC_RATIO = 0.8
"""The risk model assumes a usual walking speed, and may shorten a slow approach's time to contact only this far."""
_MAX_PEDESTRIAN_CLEARANCE_M = 0.9
"""A pedestrian whose measured clearance exceeds this by a standard deviation gets no notice of a close pass."""
_FOOT_TO_BODY_M = 0.3
"""A person's box ends at the nearer foot, half a step in front of the body. Vehicles are ranged to the near face."""


@dataclass(frozen=True, kw_only=True)
class HazardConfig:
    tracker: TrackerConfig = field(default_factory=TrackerConfig)
    warning: WarningConfig = field(default_factory=WarningConfig)
    min_risk_interval_s: float = 0.06
    """The risk model runs at most this often for each track, which bounds its cost at high frame rates."""
    min_closing_z_score: float = 1.0
    min_close_pass_age_s: float = 1.0
    """Only a collision is worth the risk of an error in a younger track."""
    max_coast_s: float = 1.0
    """A track without a detection for longer than this gives no hazard."""


_DEFAULT_CONFIG = HazardConfig()


class HazardEstimator:
    def __init__(
        self,
        camera_height_m: float,
        right_deg: float = 0.0,
        up_deg: float = 0.0,
        profile: Profile = "cane",
        config: HazardConfig = _DEFAULT_CONFIG,
        id_allocator: IdAllocator | None = None,
        class_table: ClassTable = EMPTY_CLASS_TABLE,
    ) -> None:
        """`right_deg` and `up_deg` are the camera's mounting angles relative to the head."""
        self._tracker = Tracker(
            camera_height_m, up_deg=up_deg, config=config.tracker, id_allocator=id_allocator, class_table=class_table
        )
        self._class_table = class_table
        self._right_deg = right_deg
        self._profile: Profile = profile
        self._config = config
        self._level_filters: dict[int, WarningLevelFilter] = {}
        self._is_crowded = False
        self._free_space: FreeSpaceSnapshot | None = None
        self._carriers: dict[int, Track | None] = {}
        self.head_pose = self._tracker.head_pose
        self.tracks: list[Track] = []
        """The tracks of the latest hazards, in the same order."""

    def update(self, observation: Observation, is_crowded: bool = False) -> list[Hazard]:
        self._is_crowded = is_crowded
        t = observation.t
        self.tracks = [track for track in self._tracker.update(observation) if self._is_recent(track, t)]
        wheeled_tracks = [
            track
            for track in self._tracker.tracks
            if track.object_class.is_wheeled
            and track.score >= self._config.warning.min_track_score
            and self._is_recent(track, t)
        ]
        self._level_filters = {
            track.track_id: self._level_filters.get(track.track_id) or WarningLevelFilter(self._config.warning)
            for track in self.tracks
        }
        if observation.walkway:
            self._free_space = FreeSpaceSnapshot(t, self.head_pose.yaw, observation.walkway.profile)
        self._carriers = {track.track_id: _find_carrier(track, wheeled_tracks) for track in self.tracks}
        # A track of weak detections is a hazard only if its motion raises a warning level.
        min_score = self._config.tracker.new_track_min_score
        estimates = [(track, self._estimate_hazard(track, t)) for track in self.tracks]
        estimates = [(track, hazard) for track, hazard in estimates if hazard.level or track.max_score >= min_score]
        self.tracks = [track for track, _ in estimates]
        return [hazard for _, hazard in estimates]

    def _is_recent(self, track: Track, t: float) -> bool:
        return t - track.last_seen_t <= self._config.max_coast_s

    def compute_features(self, track: Track) -> dict[str, float] | None:
        """Return the risk model's inputs for one of `tracks`, or None unless it is approaching."""
        is_rider = _is_two_wheeler(self._carriers[track.track_id])
        return self._compute_approach_features(track, compute_closest_approach(track, is_rider))

    def _compute_approach_features(self, track: Track, approach: ClosestApproach) -> dict[str, float] | None:
        if approach.ttc_s is None or approach.ttc_s > _MAX_TTC_S:
            return None
        is_rider = _is_two_wheeler(self._carriers[track.track_id])
        bearing_deg = self._compute_bearing_deg(track)
        return compute_risk_features(
            track, approach, approach.ttc_s, self.head_pose, bearing_deg, self._right_deg, is_rider
        )

    def _compute_bearing_deg(self, track: Track) -> float:
        return math.degrees(self.head_pose.compute_bearing(track.azimuth)) + self._right_deg

    def _update_level(self, track: Track, approach: ClosestApproach, t: float) -> WarningLevelFilter:
        level_filter = self._level_filters[track.track_id]
        is_due = track.last_seen_t == t and t - level_filter.last_update_t >= self._config.min_risk_interval_s
        if (is_due and not is_mostly_out_of_view(track)) or approach.ttc_s is None:
            risk = self._estimate_risk(track, approach)
            thresholds = self._select_thresholds(track, approach, risk)
            if risk is None:
                level_filter.clear_level(t, thresholds)
            else:
                level_filter.update(t, risk, thresholds, approach, track.score)
        return level_filter

    def _estimate_risk(self, track: Track, approach: ClosestApproach) -> Risk | None:
        is_closing = approach.closing_speed_z_score >= self._config.min_closing_z_score
        if not is_closing or is_own_hand(track) or is_overhead(track):
            return None
        features = self._compute_approach_features(track, approach)
        if features is None:
            return None
        risk = predict_risk(features)
        if is_emerging(track, risk.ttc_s):
            return None
        confidence = compute_box_confidence(track)
        risk = replace(
            risk,
            collision_probability=confidence * risk.collision_probability,
            close_pass_probability=confidence * risk.close_pass_probability,
        )
        if approach.ttc_s and approach.closing_speed_m_s < FAST_WHEELED_SPEED_M_S and track.age_s > 1:
            ttc_s = max(risk.ttc_s, _MIN_SLOW_TTC_RATIO * approach.ttc_s)
            if track.object_class.group is not ObjectGroup.PERSON:  # for a rigid object, the model may not delay it
                ttc_s = min(ttc_s, approach.ttc_s)
            risk = replace(risk, ttc_s=ttc_s)
        if self._is_ground_object_in_path(track):
            collision_probability = max(risk.collision_probability, _GROUND_CORRIDOR_PROBABILITY)
            risk = replace(risk, collision_probability=collision_probability)
        if not self._may_pass_close(track, approach):
            risk = replace(risk, close_pass_probability=0.0)
        max_clearance_m = approach.clearance_m + approach.clearance_std_m
        if is_peripheral_pass(self._profile, self._compute_bearing_deg(track), max_clearance_m) and track.is_looming():
            return replace(risk, close_pass_probability=1.0)
        return risk

    def _may_pass_close(self, track: Track, approach: ClosestApproach) -> bool:
        """Return whether the model's probability of a close pass applies to `track`."""
        if track.age_s < self._config.min_close_pass_age_s:
            return False
        if _is_two_wheeler(track):  # the model is fitted to ridden ones, whose reach is wider than a parked one's
            return approach.closing_speed_m_s >= FAST_WHEELED_SPEED_M_S
        if track.object_class.group is ObjectGroup.PERSON and not approach.is_fast:
            return approach.clearance_m - approach.clearance_std_m <= _MAX_PEDESTRIAN_CLEARANCE_M
        return True

    def _is_ground_object_in_path(self, track: Track) -> bool:
        """A ground object's ragged edges give a poor course, but it is fixed and its position is measured directly."""
        if track.object_class.group is not ObjectGroup.GROUND or track.score < _MIN_GROUND_SCORE:
            return False
        half_angle = (track.right.value - track.left.value) / 2
        edge_angle = abs(math.radians(self._compute_bearing_deg(track))) - half_angle
        return track.range_m * math.sin(edge_angle) < _GROUND_CORRIDOR_HALF_WIDTH_M

    def _select_thresholds(self, track: Track, approach: ClosestApproach, risk: Risk | None) -> WarningThresholds:
        config = self._config.warning
        is_two_wheeler = _is_two_wheeler(track) or _is_two_wheeler(self._carriers[track.track_id])
        # A young track's filter underestimates the speed, which the risk model allows for.
        is_predicted_fast = risk is not None and track.range_m > FAST_WHEELED_SPEED_M_S * risk.ttc_s
        if is_two_wheeler and (approach.is_fast or is_predicted_fast):
            return config.two_wheeler
        if approach.is_fast:
            return config.traffic
        if track.object_class.is_wheeled and is_predicted_fast:
            return config.unconfirmed_traffic
        if track.object_class.group in (ObjectGroup.PERSON, ObjectGroup.DOG):
            return config.pedestrian_in_crowd if self._is_crowded else config.pedestrian
        return config.obstacle

    def _estimate_hazard(self, track: Track, t: float) -> Hazard:
        carrier = self._carriers[track.track_id]
        is_rider = _is_two_wheeler(carrier)
        is_passenger = carrier is not None and not is_rider
        approach = compute_closest_approach(track, is_rider)
        bearing_deg = self._compute_bearing_deg(track)
        level_filter = self._update_level(track, approach, t)
        # Naming the side on which a vehicle will pass misleads if it comes from the other side.
        has_passing_side = not (
            level_filter.is_on_collision_course or (approach.is_fast and self._has_crossed_heading(track))
        )
        distance_m = track.range_m
        if track.label == "person" and track.detection.has_full_height:
            distance_m += _FOOT_TO_BODY_M
        label = carrier.label if carrier and is_rider else track.label
        hazard = Hazard(
            hazard_id=track.track_id,
            label=label,
            added_class_group=self._class_table[label].group.value if label in self._class_table else None,
            box=track.detection.box if track.last_seen_t == t else None,
            bearing_deg=bearing_deg,
            distance_m=distance_m,
            ttc_s=approach.ttc_s,
            clearance_m=max(approach.clearance_m, 0),
            closing_speed_m_s=approach.closing_speed_m_s,
            direction=classify_direction(bearing_deg, approach.offset_m if has_passing_side else 0.0),
            is_fast=approach.is_fast,
            is_on_collision_course=level_filter.is_on_collision_course,
            level=WarningLevel.NONE if is_passenger else level_filter.level,
        )
        is_reflection = hazard.level is WarningLevel.NOTICE and is_behind_wall(track, self._free_space)
        if is_reflection or is_notice_suppressed(self._profile, hazard):
            return replace(hazard, level=WarningLevel.NONE)
        return hazard

    def _has_crossed_heading(self, track: Track) -> bool:
        """Return whether the object came from the other side of the head's direction than it is on now."""
        _, _, _, first_left, first_right, _, _ = track.samples[0]
        first_bearing = self.head_pose.compute_bearing((first_left + first_right) / 2)
        return first_bearing * self.head_pose.compute_bearing(track.azimuth) < 0


def classify_direction(bearing_deg: float, offset_m: float = 0.0) -> Direction:
    """An object that is nearly ahead gets a side only if its passing `offset_m` is on that side too."""
    if abs(bearing_deg) > _SIDE_BEARING_DEG or bearing_deg * offset_m > 0:
        return "left" if bearing_deg < 0 else "right"
    return "ahead"


def _is_two_wheeler(track: Track | None) -> bool:
    return track is not None and track.object_class.group is ObjectGroup.TWO_WHEELER


def _find_carrier(track: Track, wheeled_tracks: list[Track]) -> Track | None:
    """Return the two-wheeler that the person of `track` rides, or the vehicle inside which they are detected."""
    if track.object_class.group is not ObjectGroup.PERSON:
        return None
    left, bottom, right, top = track.compute_extent()
    for candidate in wheeled_tracks:
        carrier_left, carrier_bottom, carrier_right, carrier_top = candidate.compute_extent()
        if not carrier_left < track.azimuth < carrier_right:
            continue
        carrier_height = carrier_top - carrier_bottom
        if candidate.object_class.group is ObjectGroup.TWO_WHEELER:
            is_astride = carrier_bottom - 0.15 * carrier_height < bottom < carrier_top < top
            if is_astride and 0.4 < carrier_height / (top - bottom) < 1.2:
                return candidate
        else:
            is_at_window_height = carrier_bottom + 0.35 * carrier_height < bottom and top < carrier_top
            if is_at_window_height and carrier_left < left and right < carrier_right:
                return candidate
    return None
