"""Detect a frozen video whose frames are not bit-identical, because it was re-encoded or has a clock overlay.

After compression, a frozen video and a fixed camera on a still scene differ by the same amount from frame to frame.
What separates them is the onset: a worn camera always moves a little, and a freeze stops that motion within one frame.
"""

import math
import statistics
from collections import deque
from dataclasses import dataclass, field

import cv2
import numpy as np

from wearable.messages import FloatArray, ImageArray
from wearable.vision.quality.block_statistics import compute_block_means, compute_quantile


@dataclass(frozen=True)
class FreezeConfig:
    """Changes are mean absolute differences between thumbnails within one block, in grey levels."""

    block_size_px: int = 16
    block_quantile: float = 0.8
    """A frame's change is this quantile over its blocks, so an overlay may cover the remaining fraction."""
    max_frozen_change: float = 0.25
    """Below the sensor noise of an uncompressed camera."""
    max_frozen_ratio: float = 0.15
    """A frozen frame's change is at most this fraction of the live change."""
    min_live_change: float = 0.7
    """A camera whose usual change is lower is not moving, so a drop from that level is no evidence."""
    min_bridging_change: float = 0.25
    """After a lower live change, any change ends a freeze: a compressed still scene also has runs without change."""
    max_settling_change: float = 1.5
    max_settling_ratio: float = 0.7
    """An encoder refines a frozen image for several frames. Below both limits, a frame may be such a refinement."""
    max_settling_s: float = 1.0
    max_drift: float = 1.5
    """The change of block means since the onset that ends a freeze. Compression noise averages out in block means."""
    confirmation_s: float = 0.15
    """A shorter run of frozen frames is a duplicated frame."""
    max_excursion_s: float = 0.45
    """How long a keyframe and its refinement may interrupt a freeze."""
    overlay_band_fraction: float = 0.25
    """Without an onset, only changes within this fraction of the top or bottom edge count as an overlay."""
    min_live_frame_count: int = 5
    max_live_frame_count: int = 11
    """The live change is the median over this many frames, so that a keyframe does not raise it."""


@dataclass
class _FreezeCandidate:
    onset_t: float
    """The time of the last live frame."""
    onset_block_means: FloatArray
    last_frozen_t: float
    frozen_since_t: float = math.inf
    """The start of the current run of frozen frames."""
    is_confirmed: bool = False
    unconfirmed_changes: list[float] = field(default_factory=list)


class FreezeDetector:
    def __init__(self, config: FreezeConfig | None = None) -> None:
        self._config = config or FreezeConfig()
        self._previous_thumbnail: ImageArray | None = None
        self._previous_t = 0.0
        self._live_changes: deque[float] = deque(maxlen=self._config.max_live_frame_count)
        self._candidate: _FreezeCandidate | None = None

    def measure_frozen_duration(self, thumbnail: ImageArray, t: float) -> float:
        """Add a (height, width) uint8 thumbnail. Return the seconds since the last live frame, or 0 if it is live."""
        previous_thumbnail = self._previous_thumbnail
        previous_t = self._previous_t
        self._previous_thumbnail = thumbnail
        self._previous_t = t
        if previous_thumbnail is None or previous_thumbnail.shape != thumbnail.shape:
            self._live_changes.clear()
            self._candidate = None
            return 0.0

        config = self._config
        block_changes = compute_block_means(cv2.absdiff(thumbnail, previous_thumbnail), config.block_size_px)
        change = compute_quantile(block_changes, config.block_quantile)
        is_frozen_frame = self._is_abrupt_stop(change) or self._is_identical_except_overlay(block_changes, change)
        if self._candidate is None and (is_frozen_frame or self._is_settling(change)):
            self._candidate = _FreezeCandidate(
                onset_t=previous_t,
                onset_block_means=compute_block_means(thumbnail, config.block_size_px),
                last_frozen_t=previous_t,
            )
        candidate = self._candidate
        if candidate is None or self._has_ended(candidate, thumbnail, t, change, is_frozen_frame):
            if candidate and not candidate.is_confirmed:
                self._live_changes.extend(candidate.unconfirmed_changes)  # These frames were live, not frozen.
            self._candidate = None
            self._live_changes.append(change)
            return 0.0

        if not candidate.is_confirmed:
            candidate.unconfirmed_changes.append(change)
        if is_frozen_frame:
            candidate.frozen_since_t = min(candidate.frozen_since_t, previous_t)
            if t - candidate.frozen_since_t >= config.confirmation_s:
                candidate.is_confirmed = True
                candidate.last_frozen_t = t
        else:
            candidate.frozen_since_t = math.inf
        return t - candidate.onset_t if candidate.is_confirmed else 0.0

    def _get_live_change(self) -> float:
        """Return the median change before the onset, or 0 if there have been too few frames."""
        if len(self._live_changes) < self._config.min_live_frame_count:
            return 0.0
        # A camera that slows down gradually is judged by its latest frames.
        latest_changes = list(self._live_changes)[-self._config.min_live_frame_count :]
        return min(statistics.median(self._live_changes), statistics.median(latest_changes))

    def _is_drop(self, change: float, max_change: float, max_ratio: float) -> bool:
        live_change = self._get_live_change()
        return live_change >= self._config.min_live_change and change < min(max_change, max_ratio * live_change)

    def _is_abrupt_stop(self, change: float) -> bool:
        return self._is_drop(change, self._config.max_frozen_change, self._config.max_frozen_ratio)

    def _is_settling(self, change: float) -> bool:
        return self._is_drop(change, self._config.max_settling_change, self._config.max_settling_ratio)

    def _is_identical_except_overlay(self, block_changes: FloatArray, change: float) -> bool:
        """This needs no onset, so it finds a video that was frozen from its first frame."""
        band_row_count = math.ceil(self._config.overlay_band_fraction * len(block_changes))
        return change == 0 and not block_changes[band_row_count:-band_row_count].any()

    def _has_ended(
        self, candidate: _FreezeCandidate, thumbnail: ImageArray, t: float, change: float, is_frozen_frame: bool
    ) -> bool:
        config = self._config
        block_drifts = np.abs(compute_block_means(thumbnail, config.block_size_px) - candidate.onset_block_means)
        if compute_quantile(block_drifts, config.block_quantile) > config.max_drift:
            return True
        if is_frozen_frame:
            return False
        if self._get_live_change() < config.min_bridging_change:
            return True
        if self._is_settling(change) and t - candidate.onset_t <= config.max_settling_s:
            return False
        return t - candidate.last_frozen_t > config.max_excursion_s
