"""The hazard source for the walkway: it gives each finding a lasting id, a time to contact and a warning level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from wearable.config import Profile
from wearable.guidance.id_allocator import IdAllocator
from wearable.guidance.walkway.corridor import Finding
from wearable.guidance.walkway.monitor import WalkwayMonitor
from wearable.guidance.walkway.odometry import GroundPose
from wearable.messages import Direction, Hazard, HazardKind, Observation, WarningLevel
from wearable.walkway_messages import SOLID_LABELS, PathMap, WalkwayLabel, WearerState

NOTICE_TTC_S = 3.3
URGENT_TTC_S = 1.7
_TURNING_NOTICE_TTC_S = 2.2
"""On a bend the straight corridor points at what the wearer will not reach, so it is shortened."""
_TURNING_RATE_RAD_S = math.radians(9)
_MIN_NOTICE_DISTANCE_M = 2.0
_PASSED_DISTANCE_M = 0.25
_MIN_USEFUL_TTC_S = 0.5
"""A hazard that is nearer than this would be passed before a new warning names it."""
_MIN_NOTICE_KEYFRAME_COUNT = 2
_MIN_URGENT_KEYFRAME_COUNT = 4
_MIN_URGENT_HIT_WEIGHT = 3.4
_MAX_URGENT_CLEARANCE_M = 0.2
_TURN_SETTLING_S = 1.2
"""For this long after a bend, the direction of travel is uncertain, so only a hazard dead ahead is urgent."""
_NON_URGENT_LABELS = frozenset({"stairs", "kerb"})
_EXTENDED_LABELS = frozenset({"wall", "stairs", "kerb", "drop"})
_MAX_OBSERVATION_AGE_S = 1.0
_MAX_DROPOUT_S = 0.3
_MATCH_RADIUS_M = 1.2
_EXTENDED_MATCH_TIMEOUT_S = 4.0
"""The point at which the path meets a wall or an edge slides along it, so those are matched by time as well."""
_FORGET_DISTANCE_M = 12.0
_MAX_TRACK_COUNT = 16
_SIDE_OFFSET_M = 0.1
_LOW_VISION_MARGIN_M = 0.15
"""Tunnel vision misses what the shoulder would touch."""
_DUPLICATE_BEARING_DEG = 15.0
_DUPLICATE_DISTANCE_RATIO = 1.6


@dataclass
class _HazardTrack:
    hazard_id: int
    label: WalkwayLabel
    """Fixed from the first warning on, so that the notice and the urgent warning use one noun. Only
    stairs can still turn out to be a drop."""
    finding: Finding
    position_m: tuple[float, float]
    """In the odometry frame."""
    last_found_t: float
    consecutive_count: int = 1
    has_warned: bool = False


class WalkwayHazardSource:
    def __init__(self, profile: Profile, id_allocator: IdAllocator) -> None:
        self._profile = profile
        self._id_allocator = id_allocator
        self._corridor_margin_m = _LOW_VISION_MARGIN_M if profile == "low-vision" else 0.0
        self._monitor = WalkwayMonitor(self._corridor_margin_m)
        self._tracks: list[_HazardTrack] = []
        self._keyframe_t = -math.inf
        self._last_turning_t = -math.inf

    @property
    def path_map(self) -> PathMap | None:
        return self._monitor.path_map

    def update(self, observation: Observation) -> None:
        if observation.walkway is None:
            return
        t = observation.t
        if t - self._keyframe_t > _MAX_OBSERVATION_AGE_S:
            # The motion during the gap is unknown, so the map no longer lines up with the wearer.
            self._monitor = WalkwayMonitor(self._corridor_margin_m)
            self._tracks.clear()
        self._keyframe_t = t
        self._monitor.update(t, observation.walkway)
        if abs(self._monitor.odometry.turn_rate_rad_s) > _TURNING_RATE_RAD_S:
            self._last_turning_t = t
        pose = self._monitor.odometry.travel_pose
        for finding in self._monitor.findings:
            self._update_track(t, finding, pose)
        nearby_tracks = [
            track for track in self._tracks if math.dist(track.position_m, (pose.x_m, pose.z_m)) < _FORGET_DISTANCE_M
        ]
        self._tracks = sorted(nearby_tracks, key=lambda track: track.last_found_t)[-_MAX_TRACK_COUNT:]

    def get_wearer_state(self, now: float) -> WearerState:
        return self._monitor.wearer_state if now - self._keyframe_t <= _MAX_OBSERVATION_AGE_S else WearerState()

    def get_hazards(self, now: float) -> list[Hazard]:
        if now - self._keyframe_t > _MAX_OBSERVATION_AGE_S:
            return []
        tracks = [track for track in self._tracks if self._keyframe_t - track.last_found_t <= _MAX_DROPOUT_S]
        return [self._make_hazard(track, now) for track in tracks]

    def get_frame_hazards(self, observation: Observation) -> list[Hazard]:
        return self.get_hazards(observation.t)

    def _update_track(self, t: float, finding: Finding, pose: GroundPose) -> None:
        nearest_lateral_m = min(max(finding.left_m, 0.0), finding.right_m)
        position_m = pose.convert_to_world(nearest_lateral_m, finding.distance_m)
        matches = [track for track in self._tracks if _is_same_hazard(track, finding, position_m, t)]
        if not matches:
            hazard_id = self._id_allocator.allocate_id()
            self._tracks.append(
                _HazardTrack(
                    hazard_id=hazard_id, label=finding.label, finding=finding, position_m=position_m, last_found_t=t
                )
            )
            return
        track = min(matches, key=lambda track: (not track.has_warned, math.dist(track.position_m, position_m)))
        is_consecutive = t - track.last_found_t <= 2 * _MAX_DROPOUT_S
        track.consecutive_count = track.consecutive_count + 1 if is_consecutive else 1
        track.finding = finding
        track.position_m = position_m
        track.last_found_t = t
        if not track.has_warned or finding.label == "drop":
            track.label = finding.label

    def _make_hazard(self, track: _HazardTrack, now: float) -> Hazard:
        odometry = self._monitor.odometry
        finding = track.finding
        is_walking = odometry.motion == "walking"
        speed_m_s = odometry.speed_m_s if is_walking else 0.0
        distance_m = max(finding.distance_m - speed_m_s * (now - track.last_found_t), 0.0)
        ttc_s = distance_m / speed_m_s if is_walking else None
        level = WarningLevel.NONE if ttc_s is None else self._select_level(track, distance_m, ttc_s)
        track.has_warned = track.has_warned or level > WarningLevel.NONE
        bearing_deg = math.degrees(math.atan2(*odometry.head_pose.convert_to_local(*track.position_m)))
        return Hazard(
            hazard_id=track.hazard_id,
            label=track.label,
            box=None,
            bearing_deg=bearing_deg,
            distance_m=distance_m,
            ttc_s=ttc_s,
            clearance_m=finding.clearance_m,
            closing_speed_m_s=speed_m_s,
            direction=_classify_side(finding),
            is_fast=False,
            is_on_collision_course=is_walking,
            level=level,
            kind=HazardKind.WALKWAY,
            slope=finding.slope,
        )

    def _select_level(self, track: _HazardTrack, distance_m: float, ttc_s: float) -> WarningLevel:
        if distance_m < _PASSED_DISTANCE_M:
            return WarningLevel.NONE
        if not track.has_warned and (track.consecutive_count < _MIN_NOTICE_KEYFRAME_COUNT or ttc_s < _MIN_USEFUL_TTC_S):
            return WarningLevel.NONE
        time_since_turn_s = self._keyframe_t - self._last_turning_t
        max_clearance_m = 0.0 if time_since_turn_s < _TURN_SETTLING_S else _MAX_URGENT_CLEARANCE_M
        is_certain = (
            track.consecutive_count >= _MIN_URGENT_KEYFRAME_COUNT
            and track.finding.hit_weight >= _MIN_URGENT_HIT_WEIGHT
            and track.finding.clearance_m <= max_clearance_m
        )
        if _MIN_USEFUL_TTC_S <= ttc_s <= URGENT_TTC_S and is_certain and track.label not in _NON_URGENT_LABELS:
            return WarningLevel.URGENT
        if self._profile == "guide-dog" and track.label in SOLID_LABELS:
            return WarningLevel.NONE  # the dog steers round these, but does not look up
        is_turning = time_since_turn_s == 0
        notice_ttc_s = _TURNING_NOTICE_TTC_S if is_turning else NOTICE_TTC_S
        is_near = ttc_s <= notice_ttc_s or distance_m <= _MIN_NOTICE_DISTANCE_M
        return WarningLevel.NOTICE if is_near else WarningLevel.NONE


def remove_duplicate_hazards(hazards: Sequence[Hazard]) -> list[Hazard]:
    """Drop each walkway obstacle that is also a tracked object with an equal warning, such as a bench."""
    return [hazard for hazard in hazards if not any(_is_duplicate(hazard, other) for other in hazards)]


def _is_duplicate(hazard: Hazard, other: Hazard) -> bool:
    min_distance_m = other.distance_m / _DUPLICATE_DISTANCE_RATIO
    max_distance_m = other.distance_m * _DUPLICATE_DISTANCE_RATIO
    return (
        hazard.kind is HazardKind.WALKWAY
        and hazard.label == "obstacle"
        and other.kind is HazardKind.OBJECT
        and other.level >= hazard.level
        and abs(other.bearing_deg - hazard.bearing_deg) < _DUPLICATE_BEARING_DEG
        and min_distance_m < hazard.distance_m < max_distance_m
    )


def _is_same_hazard(track: _HazardTrack, finding: Finding, position_m: tuple[float, float], t: float) -> bool:
    if track.last_found_t == t:
        return False
    has_same_label = track.label == finding.label
    if has_same_label and finding.label in _EXTENDED_LABELS and t - track.last_found_t <= _EXTENDED_MATCH_TIMEOUT_S:
        return True
    labels = {track.label, finding.label}
    is_compatible = has_same_label or labels <= SOLID_LABELS or labels == {"stairs", "drop"}
    return is_compatible and math.dist(track.position_m, position_m) <= _MATCH_RADIUS_M


def _classify_side(finding: Finding) -> Direction:
    """The side of the path that `finding` occupies, so that the wearer can steer to the other."""
    if finding.left_m > _SIDE_OFFSET_M:
        return "right"
    return "left" if finding.right_m < -_SIDE_OFFSET_M else "ahead"
