"""Announcement of a crosswalk, of the wearer's alignment with it, and of veering."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from wearable.events import CueKey
from wearable.geometry.profile_columns import select_columns
from wearable.guidance.crossing.kerb_announcer import FarKerbAnnouncer, FarKerbConfig
from wearable.guidance.cue_request import Admission, CueRequest, StartedCue
from wearable.guidance.hazards.estimator import classify_direction
from wearable.messages import Crosswalk, Cue, Direction, Observation
from wearable.walkway_messages import FreeSpaceProfile, WearerState

_HISTORY_DURATION_S = 5.0
_MIN_DETECTION_COUNT = 3
_MAX_PROFILE_AGE_S = 0.6
_SECTOR_HALF_WIDTH_DEG = 6.0
_MAX_PATH_OFFSET_DEG = 20.0
_IMAGE_EDGE_MARGIN_M = 0.3


@dataclass(frozen=True, kw_only=True)
class CrosswalkConfig:
    confirmation_s: float = 0.8
    min_detection_fraction: float = 0.8
    """The fraction of the frames in a window that must show the crosswalk."""
    new_crosswalk_gap_s: float = 10.0
    """A crosswalk that appears after this long without one is announced as a new one."""
    aligned_heading_deg: float = 7.0
    veering_heading_deg: float = 10.0
    looking_away_heading_deg: float = 40.0
    """At a larger angle the wearer is listening to the traffic, or is walking past."""
    heading_window_s: float = 1.0
    scanning_range_deg: float = 25.0
    """A head that has swung through this range says little about the direction of the feet."""
    scanning_heading_window_s: float = 2.5
    correction_interval_s: float = 3.0
    max_correction_count: int = 3
    far_kerb: FarKerbConfig = field(default_factory=FarKerbConfig)


class CrosswalkAnnouncer:
    def __init__(self, config: CrosswalkConfig) -> None:
        self._config = config
        self._history: deque[tuple[float, Crosswalk | None]] = deque()
        self._far_kerb_announcer = FarKerbAnnouncer(config.far_kerb)
        self._profile: FreeSpaceProfile | None = None
        self._profile_t = -math.inf
        self._last_confirmed_t = -math.inf
        self._is_announced = False
        self._was_aligned = False
        self._correction_count = 0
        self._correction_side: Direction = "ahead"
        self._last_correction_t = -math.inf

    def update(self, observation: Observation) -> None:
        self._history.append((observation.t, observation.crosswalk))
        while observation.t - self._history[0][0] > _HISTORY_DURATION_S:
            self._history.popleft()
        if observation.walkway:
            self._profile = observation.walkway.profile
            self._profile_t = observation.t

    def request_cues(self, now: float, wearer_state: WearerState) -> list[CueRequest]:
        # Both generators update their state at every step, so neither may be left unconsumed.
        return [
            *self._far_kerb_announcer.request_cues(now, wearer_state, self._last_confirmed_t),
            *self._request_crosswalk_cue(now, wearer_state),
        ]

    def _request_crosswalk_cue(self, now: float, wearer_state: WearerState) -> Iterator[CueRequest]:
        if not self._is_in_latest_frame(now):
            return
        crosswalks = self._get_consistent_detections(self._config.confirmation_s)
        if not crosswalks:
            return
        if now - self._last_confirmed_t > self._config.new_crosswalk_gap_s:
            self._is_announced = False
            self._was_aligned = False
            self._correction_count = 0
        self._last_confirmed_t = now
        if wearer_state.location == "road" and crosswalks[-1].is_near:
            self._is_announced = True  # the wearer is already on it, so it is not ahead
        if self._is_announced:
            yield from self._request_alignment_cue(now)
            return
        bearing_deg = median(crosswalk.bearing_deg for crosswalk in crosswalks[len(crosswalks) // 2 :])
        cue = Cue(
            now,
            CueKey.CROSSWALK,
            bearing_deg=bearing_deg,
            side=classify_direction(bearing_deg),
            distance_m=self._estimate_distance_m(now, bearing_deg, wearer_state),
            closing_speed_m_s=wearer_state.speed_m_s or 0.0,
        )
        yield CueRequest(cue, Admission.REMARK, self._record_announcement)

    def _estimate_distance_m(self, now: float, bearing_deg: float, wearer_state: WearerState) -> float | None:
        """Return the distance to the edge of the road at `bearing_deg`, or None if no road is seen there."""
        is_on_path = abs(bearing_deg - (wearer_state.travel_bearing_deg or 0.0)) <= _MAX_PATH_OFFSET_DEG
        if is_on_path and wearer_state.next_kerb_m is not None:
            return wearer_state.next_kerb_m
        if self._profile is None or now - self._profile_t > _MAX_PROFILE_AGE_S:
            return None
        columns = select_columns(self._profile, bearing_deg, _SECTOR_HALF_WIDTH_DEG)
        road_from_m = float(np.quantile(self._profile.road_from_m[columns], 0.25, method="lower"))
        visible_from_m = float(np.quantile(self._profile.visible_from_m[columns], 0.25, method="lower"))
        if not math.isfinite(road_from_m):
            return None
        # If the road reaches the bottom of the image, its edge is somewhere between there and the wearer's feet.
        is_edge_in_view = road_from_m > visible_from_m + _IMAGE_EDGE_MARGIN_M
        return road_from_m if is_edge_in_view else min(road_from_m, visible_from_m) / 2

    def _is_in_latest_frame(self, now: float) -> bool:
        if not self._history:
            return False
        frame_t, crosswalk = self._history[-1]
        return crosswalk is not None and now - frame_t <= self._config.confirmation_s

    def _request_alignment_cue(self, now: float) -> Iterator[CueRequest]:
        config = self._config
        headings_deg = self._smooth_headings(config.heading_window_s)
        if not headings_deg:
            return
        if max(map(abs, headings_deg)) < config.aligned_heading_deg:
            if self._correction_count:
                yield CueRequest(Cue(now, CueKey.LINED_UP), Admission.REMARK, self._record_alignment)
            else:
                self._was_aligned = True
            return
        if self._is_head_scanning():
            headings_deg = self._smooth_headings(config.scanning_heading_window_s)
        if not self._is_misaligned(headings_deg):
            return
        # The cue comes from the side towards which the wearer is drifting, as a hazard there would.
        side: Direction = "left" if headings_deg[-1] > 0 else "right"
        repeat_count = self._correction_count if side == self._correction_side else 0
        is_too_soon = repeat_count > 0 and now - self._last_correction_t < config.correction_interval_s
        if repeat_count >= config.max_correction_count or is_too_soon:
            return
        key = CueKey.VEERING if self._was_aligned else CueKey.LINE_UP
        cue = Cue(now, key, bearing_deg=median(headings_deg), side=side, has_speech=repeat_count == 0)
        yield CueRequest(cue, Admission.REMARK, self._record_correction)

    def _record_announcement(self, _: StartedCue) -> None:
        self._is_announced = True

    def _record_alignment(self, _: StartedCue) -> None:
        self._was_aligned = True
        self._correction_count = 0

    def _record_correction(self, started: StartedCue) -> None:
        is_repeat = started.cue.side == self._correction_side
        self._correction_count = self._correction_count + 1 if is_repeat else 1
        self._correction_side = started.cue.side
        self._last_correction_t = started.cue.t

    def _is_head_scanning(self) -> bool:
        headings_deg = [
            crosswalk.heading_deg for _, crosswalk in self._history if crosswalk and crosswalk.heading_deg is not None
        ]
        return max(headings_deg) - min(headings_deg) > self._config.scanning_range_deg

    def _is_misaligned(self, headings_deg: list[float]) -> bool:
        """Return whether all `headings_deg` are past the veering threshold, on the same side."""
        if not headings_deg:
            return False
        sign = 1 if headings_deg[-1] > 0 else -1
        return all(
            self._config.veering_heading_deg < sign * heading_deg < self._config.looking_away_heading_deg
            for heading_deg in headings_deg
        )

    def _get_consistent_detections(self, window_s: float) -> list[Crosswalk]:
        """Return the detections of the last `window_s` seconds, or none unless nearly every frame had one."""
        start_t = self._history[-1][0] - window_s
        frames = [crosswalk for t, crosswalk in self._history if t >= start_t]
        crosswalks = [crosswalk for crosswalk in frames if crosswalk]
        covers_window = self._history[0][0] <= start_t
        min_count = max(self._config.min_detection_fraction * len(frames), _MIN_DETECTION_COUNT)
        return crosswalks if covers_window and len(crosswalks) >= min_count else []

    def _smooth_headings(self, window_s: float) -> list[float]:
        """Return the median heading in each fifth of `window_s`, so that one outlier frame decides nothing."""
        crosswalks = self._get_consistent_detections(window_s)
        headings_deg = [
            crosswalk.heading_deg for crosswalk in crosswalks if crosswalk.is_near and crosswalk.heading_deg is not None
        ]
        if len(headings_deg) < self._config.min_detection_fraction * len(crosswalks):
            return []
        block_size = max(len(headings_deg) // 5, 1)
        block_starts = range(len(headings_deg) % block_size, len(headings_deg), block_size)
        return [median(headings_deg[start : start + block_size]) for start in block_starts]
