"""Raw sensor counts: a (height, width) uint16 array, which needs gain control before it can be used as an image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

RawCounts = NDArray[np.uint16]

_MAX_COUNT = 65535
_TELEMETRY_ROW_COUNTS = {(63, 80): 3, (122, 160): 2, (258, 320): 2, (514, 640): 2}
"""By (height, width): the number of telemetry rows in a frame from a Lepton or a Boson."""
_MIN_TEMPERATURE_DEGREES = -100
_MAX_TEMPERATURE_DEGREES = 555
_COUNTS_PER_DEGREE = 100


def convert_to_raw_counts(pixels: object) -> RawCounts | None:
    """Convert a grey array with more than 8 bits per pixel. Return None for anything else."""
    if not isinstance(pixels, np.ndarray) or pixels.itemsize == 1 or pixels.dtype.kind not in "uif" or not pixels.size:
        return None
    if pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4) and _has_equal_channels(pixels):
        pixels = pixels[..., 0]
    if pixels.ndim != 2:
        return None
    if pixels.dtype == np.uint16:
        return np.ascontiguousarray(pixels)

    values = np.nan_to_num(pixels.astype(np.float32), posinf=_MAX_COUNT, neginf=0)
    if pixels.dtype == np.int16:
        values += 32768
    elif pixels.dtype.kind == "f":
        low, high = np.percentile(values[::4, ::4], (1, 99))
        if low >= 0 and high <= 1:
            values *= _MAX_COUNT
        elif high < _MAX_TEMPERATURE_DEGREES:
            # Celsius, Fahrenheit or kelvin. Rounding to whole degrees would lose most of the contrast.
            values = (values - _MIN_TEMPERATURE_DEGREES) * _COUNTS_PER_DEGREE
    return np.asarray(values.round().clip(0, _MAX_COUNT), np.uint16)


def _has_equal_channels(pixels: NDArray[Any]) -> bool:
    sample = pixels[::4, ::4, :3]
    return bool((sample == sample[..., :1]).all())


def has_thermal_distribution(counts: RawCounts) -> bool:
    """Distinguish thermal counts from a 16-bit visible-light image.

    Every surface emits heat, so thermal counts stay far above zero. A visible scene contains black, or has only the 256
    distinct values of its 8-bit original.
    """
    sample = counts[:: max(len(counts) // 64, 1), :: max(counts.shape[1] // 64, 1)]
    low, high = np.percentile(sample, (1, 90))
    if high <= 255:
        return False
    has_high_floor = low > high / 2
    has_floor = low > high / 20
    return bool(has_high_floor or (has_floor and len(np.unique(sample)) > 256))


def find_image_rows(counts: NDArray[Any]) -> slice:
    """Return the rows that are not telemetry. A camera can be configured to send telemetry first or last."""
    height, width = counts.shape[:2]
    telemetry_row_count = _TELEMETRY_ROW_COUNTS.get((height, width))
    if telemetry_row_count is None:
        return slice(0, height)
    top_discontinuity, bottom_discontinuity = (
        np.abs(rows[:telemetry_row_count] - rows[telemetry_row_count].astype(float)).mean()
        for rows in (counts, counts[::-1])
    )
    if top_discontinuity > bottom_discontinuity:
        return slice(telemetry_row_count, height)
    return slice(0, height - telemetry_row_count)
