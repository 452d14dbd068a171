"""Evidence about one tracked signal head, accumulated over frames.

A small, noisy or smeared figure is rarely classified with confidence in a single frame. Two methods compensate:
the class probabilities are averaged over time, and a green lamp that lights directly below a red figure, as that goes
out, belongs to the same pedestrian head. A vehicle light's green lamp is two sections below its red one.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from wearable.messages import FloatArray, ImageArray, LampState
from wearable.vision.crossing.signal_reader import CROP_MARGIN_FACTOR, CROP_SIZE_PX, HeadReading, crop_region

_LAMP_BLUR_SIGMA_PX = 2.5
_LAMP_COLUMNS = slice(CROP_SIZE_PX // 4, 3 * CROP_SIZE_PX // 4)
"""The columns of a crop that a vertical head covers."""


@dataclass(frozen=True)
class HeadEvidenceConfig:
    time_constant_s: float = 0.3
    min_frame_count: int = 3
    min_frame_probability: float = 0.1
    """Below this in the newest frame, a lamp is not read, except during `walk_hold_s`."""
    min_mean_dont_walk_probability: float = 0.5
    min_mean_walk_probability_after_change: float = 0.3
    min_mean_sustained_walk_probability: float = 0.9
    """Hysteresis: a walk reading is not lost because the head has grown into the stricter threshold of large heads."""
    walk_hold_s: float = 1.0
    """After a two-lamp change, walk lasts this long without a legible figure, as long as the green lamp stays lit."""
    min_lamp_chroma: float = 12
    """In grey levels above the median of the crop."""
    max_remaining_red_fraction: float = 0.5
    min_red_duration_s: float = 1.0
    max_gap_s: float = 0.5
    lamp_drop_range: tuple[float, float] = (0.25, 0.7)
    """How far the green lamp may be below the red one, in head sizes. Two adjacent sections give about 0.45."""
    max_lamp_side_offset: float = 0.25


@dataclass(frozen=True)
class Lamp:
    """The strongest red or green spot of a head."""

    position: FloatArray
    """(2,) x and y in image pixels."""
    chroma: float


@dataclass(frozen=True)
class _RedPhase:
    lamp: Lamp
    head_size_px: float
    start_t: float
    end_t: float


@dataclass(frozen=True)
class HeadEvidence:
    mean_dont_walk_probability: float = 0.0
    mean_walk_probability: float = 0.0
    frame_count: int = 0
    """The number of frames in the means, which restart at a red-to-green change."""
    last_t: float = -math.inf
    red_phase: _RedPhase | None = None
    last_green_t: float = -math.inf
    """When the green lamp that followed the red phase was last lit."""
    last_walk_t: float = -math.inf
    """When the class probabilities last supported walk."""

    def shift_position(self, flow_px: FloatArray) -> "HeadEvidence":
        """Move the remembered red lamp by the (2,) image flow that the camera's rotation causes."""
        if self.red_phase is None:
            return self
        lamp = replace(self.red_phase.lamp, position=self.red_phase.lamp.position + flow_px)
        return replace(self, red_phase=replace(self.red_phase, lamp=lamp))


def update_evidence(
    evidence: HeadEvidence, reading: HeadReading, t: float, config: HeadEvidenceConfig
) -> tuple[HeadEvidence, LampState | None]:
    """Add one frame's `reading`. Return the new evidence, and the lit state that it supports, if any."""
    if t - evidence.last_t > config.max_gap_s:
        evidence = HeadEvidence()
    red_lamp, green_lamp = locate_lamps(reading.image, reading.region)
    is_green_lit = green_lamp.chroma >= config.min_lamp_chroma
    follows_red = t - evidence.last_green_t <= config.max_gap_s
    if is_green_lit and not follows_red and _is_two_lamp_change(evidence.red_phase, red_lamp, green_lamp, t, config):
        evidence = HeadEvidence()
        follows_red = True
    evidence = _update_means(evidence, reading, t, config.time_constant_s)
    if follows_red and is_green_lit:
        evidence = replace(evidence, last_green_t=t)

    has_enough_frames = evidence.frame_count >= config.min_frame_count
    is_red_supported = (
        has_enough_frames
        and red_lamp.chroma >= config.min_lamp_chroma
        and reading.dont_walk_probability >= config.min_frame_probability
        and evidence.mean_dont_walk_probability >= config.min_mean_dont_walk_probability
    )
    if reading.lamp == "dont_walk" or is_red_supported:
        red_phase = evidence.red_phase
        start_t = red_phase.start_t if red_phase and t - red_phase.end_t <= config.max_gap_s else t
        red_phase = _RedPhase(red_lamp, float(reading.region[2]), start_t, t)
        return replace(evidence, red_phase=red_phase, last_green_t=-math.inf), "dont_walk"

    min_mean_probability = reading.min_walk_probability
    if t - evidence.last_walk_t <= config.max_gap_s:
        min_mean_probability = min(min_mean_probability, config.min_mean_sustained_walk_probability)
    if follows_red and is_green_lit:
        min_mean_probability = config.min_mean_walk_probability_after_change
    is_walk_supported = (
        has_enough_frames
        and reading.walk_probability >= config.min_frame_probability
        and evidence.mean_walk_probability >= min_mean_probability
    )
    if is_walk_supported:
        return replace(evidence, last_walk_t=t), "walk"
    is_walk_held = follows_red and is_green_lit and t - evidence.last_walk_t <= config.walk_hold_s
    return evidence, "walk" if is_walk_held else None


def locate_lamps(image: ImageArray, region: FloatArray) -> tuple[Lamp, Lamp]:
    """Return the reddest and the greenest spot of the head at `region`, whether or not they are lit."""
    crop = cv2.GaussianBlur(crop_region(image, region).astype(np.float32), (0, 0), _LAMP_BLUR_SIGMA_PX)
    blue, green, red = cv2.split(crop)
    # A bluish green lamp has about as much blue as green. The sky has more.
    greenness = green - red - np.maximum(blue - green, 0)
    pixel_size = CROP_MARGIN_FACTOR * region[2] / CROP_SIZE_PX

    def locate_peak(chroma: ImageArray) -> Lamp:
        _, peak, _, (column, row) = cv2.minMaxLoc(np.ascontiguousarray(chroma[:, _LAMP_COLUMNS]))
        offset = np.array([column + _LAMP_COLUMNS.start, row]) - (CROP_SIZE_PX - 1) / 2
        return Lamp(region[:2] + offset * pixel_size, peak - float(np.median(chroma)))

    return locate_peak(red - green), locate_peak(greenness)


def _is_two_lamp_change(
    red_phase: _RedPhase | None, red_lamp: Lamp, green_lamp: Lamp, t: float, config: HeadEvidenceConfig
) -> bool:
    if red_phase is None or t - red_phase.end_t > config.max_gap_s:
        return False
    side_offset, drop = ((green_lamp.position - red_phase.lamp.position) / red_phase.head_size_px).tolist()
    min_drop, max_drop = config.lamp_drop_range
    was_steady = red_phase.end_t - red_phase.start_t >= config.min_red_duration_s
    is_red_off = red_lamp.chroma < config.max_remaining_red_fraction * red_phase.lamp.chroma
    is_adjacent = min_drop <= drop <= max_drop and abs(side_offset) <= config.max_lamp_side_offset
    return bool(was_steady and is_red_off and is_adjacent)


def _update_means(evidence: HeadEvidence, reading: HeadReading, t: float, time_constant_s: float) -> HeadEvidence:
    """The means are arithmetic over the first frames, and then exponential."""
    frame_count = evidence.frame_count + 1
    weight = 1 / frame_count
    if evidence.frame_count:
        weight = max(weight, 1 - math.exp((evidence.last_t - t) / time_constant_s))
    return replace(
        evidence,
        mean_dont_walk_probability=(1 - weight) * evidence.mean_dont_walk_probability
        + weight * reading.dont_walk_probability,
        mean_walk_probability=(1 - weight) * evidence.mean_walk_probability + weight * reading.walk_probability,
        frame_count=frame_count,
        last_t=t,
    )
