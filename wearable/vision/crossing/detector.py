"""Detect signals and crosswalks in a video: search periodically, and read tracked signals in every frame."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from wearable.config import CrossingSettings
from wearable.messages import (
    LIT_LAMP_STATES,
    Crosswalk,
    FloatArray,
    Frame,
    ImageArray,
    Observation,
    PerceptionRequest,
    Signal,
)
from wearable.vision.camera_motion import compute_rotation_jacobian
from wearable.vision.crossing.crosswalk import detect_crosswalk, has_level_change
from wearable.vision.crossing.head_evidence import HeadEvidence, HeadEvidenceConfig, update_evidence
from wearable.vision.crossing.networks import load_crosswalk_network, load_signal_reader
from wearable.vision.crossing.signal_reader import (
    MAX_CANDIDATE_COUNT,
    HeadReading,
    compute_same_head_matrix,
    find_distinct_indices,
    has_colour,
)
from wearable.vision.preprocessing import resize_image
from wearable.walkway_messages import ClassMask, FreeSpaceProfile

_TIMESTAMP_TOLERANCE_S = 1e-3


@dataclass(frozen=True)
class CrossingDetectorConfig:
    """The `idle` values apply on an ordinary street, and the `active` values at a crossing."""

    idle_search_interval_s: float = 1.0
    active_search_interval_s: float = 0.3
    idle_max_search_size_px: int = 1024
    """Every second idle search halves a larger image first. That defers only distant signals, by one interval."""
    idle_candidate_count: int = 4
    active_candidate_count: int = MAX_CANDIDATE_COUNT
    idle_crosswalk_interval_s: float = 0.33
    active_crosswalk_interval_s: float = 0.1
    track_timeout_s: float = 1.5
    """A track outlasts the off phase of a flashing signal, and a pedestrian who passes in front of it."""
    max_track_count: int = 3
    search_half_width_deg: float = 36
    search_depression_deg: float = 14
    """The search area extends this far to each side of the optical axis, and this far below it."""
    evidence: HeadEvidenceConfig = field(default_factory=HeadEvidenceConfig)


@dataclass(frozen=True)
class _SignalTrack:
    region: FloatArray
    """x, y and size, in full-resolution pixels."""
    last_lit_t: float
    evidence: HeadEvidence


class CrossingDetector:
    """Containers are replaced and never mutated, so a shallow copy shares only the networks."""

    def __init__(self, settings: CrossingSettings, config: CrossingDetectorConfig | None = None) -> None:
        self._config = config or CrossingDetectorConfig()
        self._signal_reader = load_signal_reader(settings.signal_model)
        self._crosswalk_network = load_crosswalk_network(settings.crosswalk_model)
        self.search_requested = False
        """Whether the latest request asked for a signal search."""
        self._tracks: list[_SignalTrack] = []
        self._crosswalk: Crosswalk | None = None
        self._profile: FreeSpaceProfile | None = None
        self._has_colour = True
        self._image_shape: tuple[int, ...] = ()
        self._search_count = 0
        self._last_search_t = -math.inf
        self._last_crosswalk_check_t = -math.inf
        self._last_crosswalk_detection_t = -math.inf

    @property
    def at_crossing(self) -> bool:
        return self.search_requested or bool(self._tracks) or self._at_crosswalk

    @property
    def _at_crosswalk(self) -> bool:
        return self._last_crosswalk_check_t - self._last_crosswalk_detection_t < self._config.track_timeout_s

    def __call__(
        self,
        frame: Frame,
        thumbnail: ImageArray,
        observation: Observation,
        request: PerceptionRequest | None = None,
        class_mask: ClassMask | None = None,
    ) -> Observation:
        """Return `observation`, which describes `frame`, with its signals and crosswalk added.

        `class_mask` is the walkway mask of the latest keyframe.
        """
        if request:
            self.search_requested = request.search_signals
        if observation.is_repeated:
            return replace(observation, is_monochrome=not self._has_colour)
        self._update_crosswalk(thumbnail, observation, class_mask)
        scale = observation.image_size[0] / frame.image.shape[1]
        signals = self._detect_signals(frame, observation.focal_px / scale, observation.rotation_rad)
        return replace(
            observation,
            signals=tuple(
                Signal(signal.x * scale, signal.y * scale, signal.size_px * scale, signal.lamp) for signal in signals
            ),
            crosswalk=self._crosswalk,
            is_monochrome=not self._has_colour,
        )

    def _update_crosswalk(self, thumbnail: ImageArray, observation: Observation, class_mask: ClassMask | None) -> None:
        config = self._config
        if observation.walkway:
            self._profile = observation.walkway.profile
        interval_s = config.active_crosswalk_interval_s if self._at_crosswalk else config.idle_crosswalk_interval_s
        if observation.t - self._last_crosswalk_check_t < interval_s - _TIMESTAMP_TOLERANCE_S:
            return
        thumbnail_focal_px = observation.focal_px * thumbnail.shape[1] / observation.image_size[0]
        get_class_mask = None if class_mask is None else lambda: class_mask
        self._crosswalk = detect_crosswalk(self._crosswalk_network, thumbnail, thumbnail_focal_px, get_class_mask)
        if self._crosswalk and self._profile and has_level_change(self._profile, self._crosswalk.bearing_deg):
            self._crosswalk = None
        self._last_crosswalk_check_t = observation.t
        if self._crosswalk:
            self._last_crosswalk_detection_t = observation.t

    def _detect_signals(
        self, frame: Frame, focal_px: float, rotation_rad: tuple[float, float, float] | None
    ) -> list[Signal]:
        """`focal_px` and the result are in full-resolution pixels."""
        image = frame.image
        image_centre = np.array(image.shape[1::-1]) / 2
        if image.shape != self._image_shape:
            self._tracks = []
            self._image_shape = image.shape
        if rotation_rad and self._tracks:
            self._predict_tracks(rotation_rad, image_centre, focal_px)
        regions = _stack_regions(track.region for track in self._tracks)
        exposures = [image] if frame.short_exposure_image is None else [frame.short_exposure_image, image]

        config = self._config
        search_interval_s = config.active_search_interval_s if self.at_crossing else config.idle_search_interval_s
        if frame.t - self._last_search_t >= search_interval_s - _TIMESTAMP_TOLERANCE_S:
            self._last_search_t = frame.t
            self._has_colour = has_colour(image)
            if self._has_colour:
                new_regions = [self._search_image(exposure, focal_px) for exposure in exposures]
                self._search_count += 1
                regions = np.vstack([self._signal_reader.find_enclosing_heads(image, regions), regions, *new_regions])
        if not len(regions) or not self._has_colour:
            self._tracks = []
            return []

        regions = regions[find_distinct_indices(regions)]
        reader = self._signal_reader
        if any(frame.t - track.evidence.last_green_t <= config.evidence.max_gap_s for track in self._tracks):
            # The evidence needs every frame of a head that has turned green, also one whose figure is illegible.
            reader = replace(reader, config=replace(reader.config, min_candidate_probability=0.0))
        readings = [reading for exposure in exposures for reading in reader.read_heads(exposure, regions)]
        return self._update_tracks(_merge_readings(readings), frame.t, image_centre[0])

    def _predict_tracks(
        self, rotation_rad: tuple[float, float, float], image_centre: FloatArray, focal_px: float
    ) -> None:
        """Move each track by the flow that the camera's rotation causes."""
        regions = _stack_regions(track.region for track in self._tracks)
        tangents = (regions[:, :2] - image_centre) / focal_px
        flows_px = focal_px * compute_rotation_jacobian(*tangents.T) @ rotation_rad
        regions[:, :2] += flows_px
        self._tracks = [
            replace(track, region=region, evidence=track.evidence.shift_position(flow_px))
            for track, region, flow_px in zip(self._tracks, regions, flows_px, strict=True)
        ]

    def _search_image(self, image: ImageArray, focal_px: float) -> FloatArray:
        config = self._config
        height, width = image.shape[:2]
        half_width_px = round(focal_px * math.tan(math.radians(config.search_half_width_deg)))
        bottom = height // 2 + round(focal_px * math.tan(math.radians(config.search_depression_deg)))
        left = max(width // 2 - half_width_px, 0)
        max_count = config.active_candidate_count if self.at_crossing else config.idle_candidate_count
        search_area = image[:bottom, left : width - left]
        is_large = max(search_area.shape[:2]) > config.idle_max_search_size_px
        scale = 2 if is_large and not self.at_crossing and self._search_count % 2 == 1 else 1
        search_size = (max(search_area.shape[1] // scale, 1), max(search_area.shape[0] // scale, 1))
        regions = scale * self._signal_reader.find_candidates(resize_image(search_area, search_size), max_count)
        regions[:, 0] += left
        return regions

    def _update_tracks(self, readings: list[HeadReading], t: float, centre_x: float) -> list[Signal]:
        """Add `readings` to their tracks' evidence, and return them as signals with the state that it supports.

        The largest and most central of the lit signals and the unexpired tracks are kept.
        """

        def compute_priority_cost(track: _SignalTrack) -> float:
            x, _, size_px = track.region
            return float((abs(x - centre_x) + centre_x / 3) / size_px)

        old_tracks = list(self._tracks)
        tracks = []
        signals = []
        for reading in readings:
            index = _find_same_head(reading.region, old_tracks)
            evidence = HeadEvidence() if index is None else old_tracks[index].evidence
            signal = reading.to_signal()
            if reading.is_readable:
                evidence, supported_lamp = update_evidence(evidence, reading, t, self._config.evidence)
                if signal.lamp == "unknown" and supported_lamp:
                    signal = replace(signal, lamp=supported_lamp)
            lit_probability = reading.walk_probability + reading.dont_walk_probability
            if signal.lamp != "unknown" or lit_probability > self._signal_reader.config.min_candidate_probability:
                signals.append(signal)
            if signal.lamp in LIT_LAMP_STATES:
                tracks.append(_SignalTrack(reading.region, t, evidence))
            elif index is not None:
                old_tracks[index] = replace(old_tracks[index], evidence=evidence)
        tracks += [track for track in old_tracks if t - track.last_lit_t < self._config.track_timeout_s]
        regions = _stack_regions(track.region for track in tracks)
        distinct_tracks = [tracks[index] for index in find_distinct_indices(regions)]
        self._tracks = sorted(distinct_tracks, key=compute_priority_cost)[: self._config.max_track_count]
        return signals


def _find_same_head(region: FloatArray, tracks: list[_SignalTrack]) -> int | None:
    """Return the index of the first track whose head is at `region`."""
    is_same_head = compute_same_head_matrix(_stack_regions([region, *(track.region for track in tracks)]))[0, 1:]
    return int(is_same_head.argmax()) if is_same_head.any() else None


def _stack_regions(regions: Iterable[FloatArray]) -> FloatArray:
    """Return (N, 3), also for N = 0."""
    return np.array(list(regions)).reshape(-1, 3)


def _merge_readings(readings: list[HeadReading]) -> list[HeadReading]:
    """Return one reading per head from one or two exposures. A lit reading wins, unless lit readings conflict."""
    readings = sorted(readings, key=lambda reading: reading.lamp not in LIT_LAMP_STATES)
    regions = _stack_regions(reading.region for reading in readings)
    is_same_head = compute_same_head_matrix(regions)
    merged_readings = []
    for index in find_distinct_indices(regions):
        lamps = {readings[other_index].lamp for other_index in np.flatnonzero(is_same_head[index]).tolist()}
        has_conflict = len(lamps & set(LIT_LAMP_STATES)) > 1
        reading = readings[index]
        merged_readings.append(replace(reading, lamp="unknown", is_readable=False) if has_conflict else reading)
    return merged_readings
