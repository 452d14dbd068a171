"""Recordings from a TC001 or a P2 Pro, in which each frame is an 8-bit preview above the raw counts.

The camera declares both halves as YUYV. A recorder therefore stores the low byte of each count as luma, which looks
like noise, and the high byte as chroma, which is green at street temperatures.
"""

import numpy as np

from wearable.messages import ImageArray
from wearable.vision.thermal.palettes import is_grey

STACKED_CAMERA_HFOV_DEG = 56.0
_NATIVE_SHAPE = (384, 256)
_NEUTRAL_CHROMA = 128
_MIN_GREEN_EXCESS = 30
_MIN_GREEN_FRACTION = 0.9
_MIN_ROUGHNESS_RATIO = 3.0


def is_stacked_frame(pixels: ImageArray) -> bool:
    """Check a BGR image of any size, or (384, 256) uint16 words as the camera sends them."""
    height, width = pixels.shape[:2]
    if height < _NATIVE_SHAPE[0] or 2 * height != 3 * width:
        return False
    top_half = pixels[: height // 2]
    bottom_half = pixels[height // 2 :]
    if pixels.ndim == 2:
        return pixels.dtype == np.uint16 and bool(np.all(top_half[::8, ::8] >> 8 == _NEUTRAL_CHROMA))
    # Chroma subsampling and compression smear green into the last rows of the preview.
    if not is_grey(top_half[: height * 7 // 16]):
        return False
    if _is_green(bottom_half):
        return True
    is_noisy = _measure_roughness(bottom_half) > _MIN_ROUGHNESS_RATIO * max(_measure_roughness(top_half), 2)
    return (height, width) == _NATIVE_SHAPE and is_noisy


def crop_stacked_frame(pixels: ImageArray) -> ImageArray:
    """Return the usable half: the counts of a uint16 frame, or the preview of a BGR image."""
    half_height = len(pixels) // 2
    return pixels[half_height:] if pixels.ndim == 2 else pixels[:half_height]


def _is_green(image: ImageArray) -> bool:
    blue, green, red = image[::8, ::8].reshape(-1, 3).astype(np.int16).T
    return bool(np.mean(green - np.maximum(blue, red) > _MIN_GREEN_EXCESS) > _MIN_GREEN_FRACTION)


def _measure_roughness(image: ImageArray) -> float:
    """Return the mean absolute difference between horizontally adjacent pixels."""
    return float(np.abs(np.diff(image[::8, :, 1].astype(np.int16))).mean())
