"""Tracking of pedestrian signal heads, and selection of the one that governs the wearer's crossing."""

import math
from dataclasses import dataclass

from wearable.guidance.tracking.head_pose import HeadPoseEstimator
from wearable.messages import LIT_LAMP_STATES, LampState, Observation

_POSITION_TOLERANCE_RAD = math.radians(0.3)
_MAX_SIZE_RATIO = 1.4
_REACQUISITION_RADIUS_RAD = math.radians(5)


@dataclass(frozen=True, kw_only=True)
class SignalSelectorConfig:
    max_bearing_rad: float = math.radians(28)
    max_head_turn_rad: float = math.radians(30)
    """The selection restarts after a larger turn."""
    min_elevation_rad: float = math.radians(-8)
    """Signals hang above eye level. A light well below it is a reflection on the road, or a sign."""
    confirmation_hit_count: int = 3
    max_track_timeout_s: float = 30.0
    recency_s: float = 0.6
    min_challenger_lit_s: float = 0.5
    """How long another signal must have been seen lit to replace or contradict the selected one."""
    max_unmeasured_rotation_s: float = 0.2
    """The selection restarts if neither the signal nor the head's rotation is observed for longer than this."""
    selected_cost_bonus: float = 0.5
    ambiguity_cost_margin: float = 1.0
    """Walk is read as unknown while a don't-walk signal costs less than this more than the selected one."""


@dataclass(eq=False, kw_only=True)
class _SignalTrack:
    """One signal head. Angles are in radians, and do not change when the head turns."""

    azimuth: float
    elevation: float
    angular_size: float
    lamp: LampState | None
    last_seen_t: float
    min_angular_size: float = math.inf
    hit_count: int = 1
    lit_duration_s: float = 0.0
    last_dont_walk_t: float = -math.inf

    def compute_match_cost(self, detection: "_SignalTrack") -> float:
        """Return a cost below one if `detection` may be this signal.

        At night only the lit lamp is visible, and its position within the head changes with the phase.
        """
        azimuth_cost = abs(detection.azimuth - self.azimuth) / (0.55 * self.angular_size + _POSITION_TOLERANCE_RAD)
        elevation_cost = abs(detection.elevation - self.elevation) / (0.7 * self.angular_size + _POSITION_TOLERANCE_RAD)
        size_cost = abs(math.log(detection.angular_size / self.angular_size, _MAX_SIZE_RATIO))
        return max(azimuth_cost, elevation_cost, size_cost)

    def update(self, detection: "_SignalTrack") -> None:
        if detection.lamp in LIT_LAMP_STATES:
            self.angular_size += 0.3 * (detection.angular_size - self.angular_size)
            self.min_angular_size = min(self.min_angular_size, self.angular_size)
            self.hit_count += 1
            self.lit_duration_s += min(detection.last_seen_t - self.last_seen_t, 0.25)
        if detection.lamp != "unknown":
            self.azimuth = detection.azimuth
            self.elevation = detection.elevation
            self.last_seen_t = detection.last_seen_t
        if detection.lamp == "dont_walk":
            self.last_dont_walk_t = detection.last_seen_t
        self.lamp = detection.lamp


class SignalSelector:
    """An occluded signal's track is kept, so that a signal beyond or beside it is not selected instead."""

    def __init__(self, config: SignalSelectorConfig) -> None:
        self.selection_id = 0
        """Changes whenever the readings may be of another signal than before."""
        self.bearing_deg = 0.0
        self._config = config
        self._tracks: list[_SignalTrack] = []
        self._selected: _SignalTrack | None = None
        self._selection_yaw = 0.0
        self._unmeasured_rotation_s = 0.0
        self._last_frame_t = 0.0

    def update(self, observation: Observation, head_pose: HeadPoseEstimator) -> LampState | None:
        """Return the selected signal's lamp in `observation`, or None if that signal was not detected."""
        config = self._config
        t = observation.t
        dt = t - self._last_frame_t
        self._last_frame_t = t
        self._update_tracks(observation, head_pose)
        costs = {
            track: self._compute_selection_cost(track, head_pose)
            for track in self._tracks
            if self._is_confirmed(track) and abs(head_pose.compute_bearing(track.azimuth)) <= config.max_bearing_rad
        }
        best = self._find_best_track(costs)
        if best and best.last_seen_t < t and observation.rotation_rad is None:
            self._unmeasured_rotation_s += dt
        has_turned_away = abs(head_pose.yaw - self._selection_yaw) > config.max_head_turn_rad
        is_heading_unknown = self._unmeasured_rotation_s > config.max_unmeasured_rotation_s
        if best is not self._selected or has_turned_away or is_heading_unknown:
            self._selected = best
            self._selection_yaw = head_pose.yaw
            self._unmeasured_rotation_s = 0.0
            self.selection_id += 1
        if best is None:
            return None
        if best.last_seen_t < t:
            return best.lamp
        self._unmeasured_rotation_s = 0.0
        self.bearing_deg = math.degrees(head_pose.compute_bearing(best.azimuth))
        is_ambiguous_walk = best.lamp == "walk" and any(
            track is not best
            and cost < costs[best] + config.ambiguity_cost_margin
            and track.lit_duration_s >= config.min_challenger_lit_s
            and t - track.last_dont_walk_t < config.recency_s
            for track, cost in costs.items()
        )
        return "unknown" if is_ambiguous_walk else best.lamp

    def _is_confirmed(self, track: _SignalTrack) -> bool:
        return track.hit_count >= self._config.confirmation_hit_count

    def _find_best_track(self, costs: dict[_SignalTrack, float]) -> _SignalTrack | None:
        if self._selected in costs:
            selected_cost = costs[self._selected] - self._config.selected_cost_bonus
            costs = {
                track: selected_cost if track is self._selected else cost
                for track, cost in costs.items()
                if track is self._selected or track.lit_duration_s >= self._config.min_challenger_lit_s
            }
        return min(costs, key=costs.__getitem__, default=None)

    def _compute_selection_cost(self, track: _SignalTrack, head_pose: HeadPoseEstimator) -> float:
        """The cost rises by one for each 10 degrees of bearing, and by about two for twice the distance."""
        angular_size = track.angular_size
        if self._last_frame_t - track.last_seen_t >= self._config.recency_s:
            # A signal that the wearer walked past left the image at its largest.
            angular_size = min(angular_size, 1.15 * track.min_angular_size)
        return abs(math.degrees(head_pose.compute_bearing(track.azimuth))) / 10 - 3 * math.log(angular_size)

    def _update_tracks(self, observation: Observation, head_pose: HeadPoseEstimator) -> None:
        config = self._config
        t = observation.t
        unmatched_detections = self._convert_signals(observation, head_pose)
        self._tracks = [
            track
            for track in self._tracks
            if t - track.last_seen_t < min(config.max_track_timeout_s, config.recency_s + 10 * track.lit_duration_s)
        ]
        unmatched_tracks = list(self._tracks)
        # Greedy matching, confirmed tracks first.
        candidates = [
            (cost if self._is_confirmed(track) else cost + 1, track, detection)
            for track in self._tracks
            for detection in unmatched_detections
            if (cost := track.compute_match_cost(detection)) < 1
        ]
        for _, track, detection in sorted(candidates, key=lambda candidate: candidate[0]):
            if track in unmatched_tracks and detection in unmatched_detections:
                track.update(detection)
                unmatched_tracks.remove(track)
                unmatched_detections.remove(detection)
        self._tracks += [detection for detection in unmatched_detections if detection.lamp in LIT_LAMP_STATES]

        visible_tracks = [track for track in self._tracks if track.last_seen_t == t and self._is_confirmed(track)]
        for track in unmatched_tracks:
            track.lamp = None
            is_stale = t - track.last_seen_t > config.recency_s
            if is_stale and any(_is_reacquisition(track, visible_track) for visible_track in visible_tracks):
                self._tracks.remove(track)

    def _convert_signals(self, observation: Observation, head_pose: HeadPoseEstimator) -> list[_SignalTrack]:
        width, height = observation.image_size
        detections = []
        for signal in observation.signals:
            azimuth, elevation = head_pose.compute_direction(signal.x, signal.y, observation)
            ray_length_px = math.hypot(signal.x - width / 2, signal.y - height / 2, observation.focal_px)
            if elevation > self._config.min_elevation_rad:
                detections.append(
                    _SignalTrack(
                        azimuth=azimuth,
                        elevation=elevation,
                        angular_size=signal.size_px / ray_length_px,
                        lamp=signal.lamp,
                        last_seen_t=observation.t,
                    )
                )
        return detections


def _is_reacquisition(stale_track: _SignalTrack, new_track: _SignalTrack) -> bool:
    """Return whether `new_track` is the signal of `stale_track`, found again after the head pose has drifted."""
    separation = math.hypot(new_track.azimuth - stale_track.azimuth, new_track.elevation - stale_track.elevation)
    has_appeared_since = new_track.lit_duration_s < new_track.last_seen_t - stale_track.last_seen_t
    is_not_farther = new_track.angular_size > 0.8 * stale_track.angular_size
    return separation < _REACQUISITION_RADIUS_RAD and is_not_farther and has_appeared_since
