"""Convert any thermal image to a thermal model's input: 8-bit grey in three BGR channels, white-hot or black-hot."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.io.images import check_image_size, convert_to_bgr, read_image_or_counts
from wearable.messages import FloatArray, ImageArray
from wearable.raw_counts import RawCounts, convert_to_raw_counts, find_image_rows
from wearable.vision.thermal import palettes
from wearable.vision.thermal.gain_control import AutomaticGainControl
from wearable.vision.thermal.stacked_frames import crop_stacked_frame, is_stacked_frame

_PALETTE_CHECK_INTERVAL_S = 0.5
_PALETTE_HYSTERESIS_FACTOR = 1.25
"""The current palette is kept while its error is within this factor of the best palette's."""


def thermal_picture(picture: str | Path | NDArray[Any]) -> ImageArray:
    """Convert a file or an array of raw counts, temperatures, false colour or grey. Grey and the size are unchanged.

    Of a TC001's or P2 Pro's frame with two stacked halves, one half is returned.
    """
    pixels = read_image_or_counts(Path(picture)) if isinstance(picture, str | Path) else picture
    return ThermalConverter()(pixels)


class ThermalConverter:
    """`thermal_picture` for consecutive frames: the gain and the palette are kept stable over time."""

    def __init__(self) -> None:
        self._gain_control = AutomaticGainControl()
        self._cached_conversion: tuple[RawCounts, ImageArray] | None = None
        self._palette_index: int | None = None
        self._palette_check_t = 0.0
        self._stacked_shape: tuple[int, ...] | None = None

    @property
    def has_stacked_frames(self) -> bool:
        return self._stacked_shape is not None

    def __call__(self, pixels: NDArray[Any], t: float = 0.0) -> ImageArray:
        """Return (height, width, 3) uint8 for the frame at `t` seconds."""
        counts = convert_to_raw_counts(pixels)
        if counts is not None:
            check_image_size(counts.shape[1], counts.shape[0], "The image")
            return self._convert_counts(self._crop_if_stacked(counts), t)
        image = self._crop_if_stacked(convert_to_bgr(pixels))
        if palettes.is_grey(image):
            return image
        if self._palette_index is None or abs(t - self._palette_check_t) >= _PALETTE_CHECK_INTERVAL_S:
            self._palette_index = self._select_palette(palettes.compute_palette_errors(image))
            self._palette_check_t = t
        return convert_to_bgr(palettes.invert_palette(image, palettes.PALETTE_NAMES[self._palette_index]))

    def _crop_if_stacked(self, pixels: ImageArray) -> ImageArray:
        """The result latches for a frame shape, since a hot object changes the colour of the raw half."""
        if pixels.shape != self._stacked_shape:
            self._stacked_shape = pixels.shape if is_stacked_frame(pixels) else None
        return crop_stacked_frame(pixels) if self.has_stacked_frames else pixels

    def _select_palette(self, palette_errors: FloatArray) -> int:
        max_kept_error = _PALETTE_HYSTERESIS_FACTOR * palette_errors.min() + 1
        if self._palette_index is not None and palette_errors[self._palette_index] <= max_kept_error:
            return self._palette_index
        return int(palette_errors.argmin())

    def _convert_counts(self, counts: RawCounts, t: float) -> ImageArray:
        image_rows = find_image_rows(counts)
        image_counts = counts[image_rows]
        # A frozen camera must give an identical image, although its telemetry changes and the gain is still settling.
        if self._cached_conversion:
            cached_counts, cached_image = self._cached_conversion
            if np.array_equal(image_counts, cached_counts):
                return cached_image
        grey = self._gain_control(image_counts, t)
        padded = cv2.copyMakeBorder(grey, image_rows.start, len(counts) - image_rows.stop, 0, 0, cv2.BORDER_REPLICATE)
        image = convert_to_bgr(padded)
        self._cached_conversion = (image_counts.copy(), image)
        return image
