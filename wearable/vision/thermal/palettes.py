"""Identify the false-colour palette of a thermal image, and invert it to grey."""

from functools import cache

import cv2
import numpy as np

from wearable.messages import FloatArray, ImageArray

GREY_PALETTE = "grey"
_PALETTE_STOPS = {
    GREY_PALETTE: "000000 ffffff",
    "ironbow": "000000 1e0082 7a009b b60f91 db3a4b ec670a f8950a fec60a ffec5a ffffff",
    "spectrum": "000000 000055 022299 0250e2 02707b 0a8f0d 7fc606 efe906 f57605 f8190d f98c8c ffffff",
    "rainbow from blue": "0000ff 00ffff 00ff00 ffff00 ff0000",
    "rainbow from violet": "000000 800090 0000ff 00ffff 00ff00 ffff00 ff0000 ffffff",
    "high-contrast rainbow": "000000 dc00dc 0a0a96 00dcdc 006e28 e6e600 c80a0a ffffff",
    "arctic": "0a0a28 0a0adc 1e8cf0 3cdcf0 5a6464 d26e0a ffb400 ffff96",
    "lava": "000000 1e46a0 00828c 6e2878 be1e3c f0460a ffb400 ffffff",
    "red hot": "000000 333333 666666 999999 cc1e0a ffdc00",
}
"""Evenly spaced RGB colours from cold to hot. Manufacturers' versions differ slightly, which costs little accuracy."""
_OPENCV_COLOUR_MAPS = (
    "jet", "turbo", "rainbow", "hot", "inferno", "magma", "plasma", "viridis", "parula", "ocean", "cool",
)  # fmt: skip
PALETTE_NAMES = (*_PALETTE_STOPS, *_OPENCV_COLOUR_MAPS)

_BGR_TO_LUMA_CHROMA = np.array([[0.171, 0.5, -0.081], [0.881, -0.331, -0.419], [0.449, -0.169, 0.5]], np.float32)
"""Like YCbCr, with more weight on luma, which compression preserves better."""
_SAMPLE_GRID_SIZE = 24
_PALETTE_SUBSAMPLING = 4
_MAX_GREY_CHROMA = 12
"""The difference between channels that compression may leave in a grey image."""
_MAX_PIXEL_ERROR = 60.0
"""Captions and crosshairs belong to no palette, so each pixel's error is capped."""
_MAX_FALSE_COLOUR_ERROR = 14.0
_MIN_SATURATED_CHROMA = 50
_MIN_SECOND_HUE_DISTANCE_DEG = 35


@cache
def get_palette_colours(name: str) -> ImageArray:
    """Return (256, 3) uint8 BGR, from cold to hot."""
    if name not in _PALETTE_STOPS:
        colour_map = getattr(cv2, f"COLORMAP_{name.upper()}")
        return cv2.applyColorMap(np.arange(256, dtype=np.uint8), colour_map).reshape(-1, 3)
    stops = np.frombuffer(bytes.fromhex(_PALETTE_STOPS[name]), np.uint8).reshape(-1, 3)[:, ::-1]
    stop_levels = np.linspace(0, 255, len(stops))
    channels = [np.interp(np.arange(256), stop_levels, channel) for channel in stops.T]
    return np.column_stack(channels).round().astype(np.uint8)


def _sample_pixels(image: ImageArray, grid_size: int = _SAMPLE_GRID_SIZE) -> ImageArray:
    """Return (N, 3) pixels from a regular grid of about `grid_size` by `grid_size`."""
    row_step, column_step = (max(length // grid_size, 1) for length in image.shape[:2])
    return image[row_step // 2 :: row_step, column_step // 2 :: column_step].reshape(-1, 3)


def _compute_chroma(pixels: ImageArray) -> ImageArray:
    blue, green, red = pixels.T
    return np.asarray(np.maximum(np.maximum(blue, green), red) - np.minimum(np.minimum(blue, green), red))


def is_grey(image: ImageArray) -> bool:
    """A small coloured overlay, such as a battery symbol or a crosshair, is ignored."""
    chroma = _compute_chroma(_sample_pixels(image, 2 * _SAMPLE_GRID_SIZE))
    return bool((chroma > _MAX_GREY_CHROMA).mean() < 0.003)


def _compute_squared_distances(palette_colours: ImageArray, pixels: ImageArray) -> FloatArray:
    """Return (colours, pixels) squared distances in luma-chroma space."""
    palette_points, pixel_points = (bgr.astype(np.float32) @ _BGR_TO_LUMA_CHROMA for bgr in (palette_colours, pixels))
    palette_norms = (palette_points * palette_points).sum(axis=1)
    pixel_norms = (pixel_points * pixel_points).sum(axis=1)
    return np.asarray(palette_norms[:, None] - 2 * palette_points @ pixel_points.T + pixel_norms)


def compute_palette_errors(image: ImageArray) -> FloatArray:
    """For each of `PALETTE_NAMES`, return the RMS distance from the pixels to that palette, in grey levels."""
    pixels = _sample_pixels(image)
    squared_errors = np.array(
        [
            _compute_squared_distances(get_palette_colours(name)[1::_PALETTE_SUBSAMPLING], pixels).min(axis=0)
            for name in PALETTE_NAMES
        ]
    )
    return np.asarray(np.sqrt(squared_errors.clip(0, _MAX_PIXEL_ERROR**2).mean(axis=1)))


def is_false_colour(image: ImageArray) -> bool:
    """Return True only if that is unambiguous. A street under sodium lamps also fits a palette, but has one hue."""
    pixels = _sample_pixels(image, 2 * _SAMPLE_GRID_SIZE)
    saturated_pixels = pixels[_compute_chroma(pixels) > _MIN_SATURATED_CHROMA]
    if len(saturated_pixels) < len(pixels) / 2:
        return False
    hues_deg = 2.0 * cv2.cvtColor(saturated_pixels[None], cv2.COLOR_BGR2HSV)[0, :, 0]
    hue_phasors = np.exp(1j * np.radians(hues_deg))
    hue_distances_deg = np.abs(np.angle(hue_phasors * hue_phasors.mean().conjugate(), deg=True))
    has_second_hue = (hue_distances_deg > _MIN_SECOND_HUE_DISTANCE_DEG).mean() > 0.005
    return bool(has_second_hue and compute_palette_errors(image).min() < _MAX_FALSE_COLOUR_ERROR)


def is_ordinary_colour(image: ImageArray) -> bool:
    """Return True only for clear visible-light colour: low saturation, and different chroma at the same luma."""
    pixels = _sample_pixels(image)
    if is_grey(image) or np.median(_compute_chroma(pixels) / (pixels.max(axis=1) + 8.0)) > 0.55:
        return False
    points = pixels.astype(np.float32) @ _BGR_TO_LUMA_CHROMA
    chroma_steps = np.diff(points[np.argsort(points[:, 0]), 1:], axis=0)
    return bool(np.abs(chroma_steps).mean() > 1.2 and compute_palette_errors(image).min() > 4.5)


@cache
def _make_inverse_lookup_table(name: str) -> ImageArray:
    """Return (65536,) uint8: for each BGR565 code, the index of the nearest palette colour."""
    codes = np.arange(1 << 16, dtype=np.uint16).view(np.uint8).reshape(256, 256, 2)
    bin_centres = cv2.cvtColor(codes, cv2.COLOR_BGR5652BGR) + np.array([4, 2, 4], np.uint8)
    palette_colours = get_palette_colours(name)
    indices = [_compute_squared_distances(palette_colours, row).argmin(axis=0) for row in bin_centres]
    return np.concatenate(indices).astype(np.uint8)


def invert_palette(image: ImageArray, name: str) -> ImageArray:
    """Convert a BGR image in the palette `name` to (height, width) uint8."""
    if name == GREY_PALETTE:
        return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    codes = cv2.cvtColor(image, cv2.COLOR_BGR2BGR565).view(np.uint16)[..., 0]
    # Where compression has mixed two palette colours, the mixture can map to any level. The median removes those.
    return cv2.medianBlur(_make_inverse_lookup_table(name).take(codes), 3)
