"""Simulated camera faults. Each factory draws random parameters and returns a function that degrades one image.

Images are (height, width, 3) uint8 BGR with a long side of 640 pixels. Lengths are in pixels at that size.
"""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np
from numpy.random import Generator

from wearable.messages import FloatArray, ImageArray

type Size = tuple[int, int]
type Degradation = Callable[[ImageArray, float], ImageArray]
"""Map an image and the seconds since the fault began to the image that the faulty camera delivers."""
type DegradationFactory = Callable[[Size, Generator], Degradation]


@cache
def _get_noise_pool() -> FloatArray:
    return np.random.default_rng(0).standard_normal(3_000_000, np.float32)


def add_sensor_noise(image: ImageArray, std: float, rng: Generator) -> ImageArray:
    pool = _get_noise_pool()
    offset = int(rng.integers(len(pool) - image.size))
    noise = pool[offset : offset + image.size].reshape(image.shape)
    return cv2.addWeighted(image, 1, noise, std, 0, dtype=cv2.CV_8U)


def darken_image(image: ImageArray, rng: Generator) -> ImageArray:
    """Apply the reference darkening: 15 photons at full scale, shot noise, and a read noise variance of 4."""
    photons = cv2.LUT(image, (15 * (np.arange(256) / 255) ** 2.2).astype(np.float32))
    offset = int(rng.integers(len(_get_noise_pool()) - image.size))
    noisy = photons + cv2.sqrt(photons + 4) * _get_noise_pool()[offset : offset + image.size].reshape(image.shape)
    return cv2.LUT(
        cv2.convertScaleAbs(np.maximum(noisy, 0), alpha=255 / 15),
        (127.5 * (np.arange(256) / 255) ** (1 / 2.2)).round().astype(np.uint8),
    )


def transcode_h264(images: Iterable[ImageArray], fps: float, options: dict[str, str]) -> Iterator[ImageArray]:
    """Encode with libx264 and decode again, lazily. `options` are FFmpeg's, such as crf, b, g and preset."""
    encoder = av.CodecContext.create("libx264", "w")
    decoder = av.CodecContext.create("h264", "r")
    assert isinstance(encoder, av.VideoCodecContext) and isinstance(decoder, av.VideoCodecContext)
    encoder.options = {**options, "threads": "1"}
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, round(fps))
    encoder.framerate = Fraction(round(fps))

    def encode_packets() -> Iterator["av.Packet[av.stream.Stream] | None"]:
        for index, image in enumerate(images):
            if index == 0:
                encoder.height, encoder.width = (side - side % 2 for side in image.shape[:2])
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts = index
            yield from encoder.encode(frame)
        yield from encoder.encode(None)
        yield None

    for packet in encode_packets():
        for decoded in decoder.decode(packet):
            yield decoded.to_ndarray(format="bgr24")


def _blur_image(image: ImageArray, sigma_px: float) -> ImageArray:
    """Blur at a quarter of the size, which is faster and equivalent for `sigma_px` of 4 or more."""
    small = cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    resampling_variance = 4.0
    blurred = cv2.GaussianBlur(small, (0, 0), (sigma_px**2 - resampling_variance) ** 0.5 / 4)
    return cv2.resize(blurred, image.shape[1::-1])


def _make_blob(size: Size, rng: Generator, radius_range: tuple[float, float], max_offset: float) -> FloatArray:
    """Return a (height, width, 1) Gaussian with a peak of 1. Radii and offsets are fractions of the half-size."""
    x, y = np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in size), sparse=True)
    centre_x, centre_y = rng.uniform(-max_offset, max_offset, 2).tolist()
    radius_x, radius_y = rng.uniform(*radius_range, 2).tolist()
    return np.asarray(np.exp(-(((x - centre_x) / radius_x) ** 2) - ((y - centre_y) / radius_y) ** 2)[..., None])


def _to_image(levels: FloatArray) -> ImageArray:
    return np.asarray(levels.clip(0, 255), np.uint8)


def make_freeze(size: Size, rng: Generator) -> Degradation:
    first_image: list[ImageArray] = []

    def degrade_image(image: ImageArray, elapsed_s: float) -> ImageArray:
        if not first_image:
            first_image.append(image)
        return first_image[0]

    return degrade_image


def make_freeze_with_clock(size: Size, rng: Generator) -> Degradation:
    freeze = make_freeze(size, rng)
    font_scale = rng.uniform(0.5, 1.1)
    origin = (int(rng.choice((0.02, 0.3, 0.55)) * size[0]), int(rng.choice((0.09, 0.09, 0.96, 0.96, 0.5)) * size[1]))
    decimals = int(rng.choice((0, 3)))

    def degrade_image(image: ImageArray, elapsed_s: float) -> ImageArray:
        text = f"21:04:{13.6 + elapsed_s:.{decimals}f}"
        return cv2.putText(freeze(image, elapsed_s).copy(), text, origin, 0, font_scale, (255, 255, 255), 2)

    return degrade_image


def make_finger(size: Size, rng: Generator) -> Degradation:
    """A red glow that pulses, with a trace of the scene's light."""
    colour = np.array([rng.uniform(0, 0.2), rng.uniform(0.05, 0.35), 1], np.float32)
    blob = _make_blob(size, rng, (0.4, 1.6), max_offset=1)
    glow = _to_image((blob + rng.uniform(0, 0.3)) * colour * rng.uniform(40, 280))
    scene_weight = rng.uniform(0, 0.1)
    noise_std = rng.uniform(1, 8)

    def degrade_image(image: ImageArray, elapsed_s: float) -> ImageArray:
        covered = cv2.addWeighted(glow, 1 + 0.1 * np.sin(7 * elapsed_s), _blur_image(image, 50), scene_weight, 0)
        return add_sensor_noise(covered, noise_std, rng)

    return degrade_image


def make_pocket(size: Size, rng: Generator) -> Degradation:
    """A dark gradient, with row or column banding and amplified noise."""
    gradient = _make_blob(size, rng, (0.7, 2.5), max_offset=2) * rng.uniform(10, 90) + rng.uniform(0, 15)
    band_amplitude = rng.uniform(0, 10)
    band_axis = int(rng.random() < 0.25)
    band_period_px = rng.uniform(8, 120)
    noise_std = rng.uniform(1, 12)

    def degrade_image(image: ImageArray, elapsed_s: float) -> ImageArray:
        positions = np.arange(image.shape[band_axis])
        bands = np.sin(2 * np.pi * positions / band_period_px + 9 * elapsed_s) + rng.normal(0, 0.5, len(positions))
        banding = np.expand_dims(band_amplitude * bands, (1 - band_axis, 2)).astype(np.float32)
        return add_sensor_noise(cv2.cvtColor(_to_image(gradient + banding), cv2.COLOR_GRAY2BGR), noise_std, rng)

    return degrade_image


def make_defocus(size: Size, rng: Generator) -> Degradation:
    sigma_px = 6 * 3 ** rng.random()
    noise_std = rng.uniform(0, 5)
    return lambda image, elapsed_s: add_sensor_noise(_blur_image(image, sigma_px), noise_std, rng)


def make_fog(size: Size, rng: Generator) -> Degradation:
    """Condensation: a veil of scattered light, over a scene that keeps 8% to 30% of its contrast."""
    transmission = rng.uniform(0.08, 0.3)
    sigma_px = float(rng.choice((0, 3, 5)))
    veil = _to_image(np.repeat(0.9 + 0.1 * _make_blob(size, rng, (1, 2), 0.5), 3, axis=2) * rng.uniform(90, 230))
    noise_std = rng.uniform(0, 4)

    def degrade_image(image: ImageArray, elapsed_s: float) -> ImageArray:
        softened = _blur_image(image, sigma_px) if sigma_px else image
        return add_sensor_noise(cv2.addWeighted(softened, transmission, veil, 1 - transmission, 0), noise_std, rng)

    return degrade_image


def make_drops(size: Size, rng: Generator) -> Degradation:
    """Defocused drops that cover 60% to 90% of the lens. Each refracts a displaced part of the scene."""
    coverage = rng.uniform(0.6, 0.9)
    mask = np.zeros(size[::-1], np.float32)
    displacement = np.zeros((*size[::-1], 2), np.float32)
    while mask.mean() < coverage:
        centre = rng.integers(size).tolist()
        radius = int(rng.integers(25, 90))
        cv2.circle(mask, centre, radius, (1,), -1)
        cv2.circle(displacement, centre, radius, rng.normal(0, radius / 3, 2).tolist(), -1)
    mask = _blur_image(mask, 5)
    pixel_grid = np.dstack(np.meshgrid(*map(np.arange, size))).astype(np.float32)
    source_positions = pixel_grid + _blur_image(displacement, 8)
    sigma_px = rng.uniform(7, 14)

    def degrade_image(image: ImageArray, elapsed_s: float) -> ImageArray:
        refracted = cv2.remap(image, source_positions, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
        return add_sensor_noise(cv2.blendLinear(_blur_image(refracted, sigma_px), image, mask, 1 - mask), 2, rng)

    return degrade_image


def make_glare(size: Size, rng: Generator) -> Degradation:
    """A light in the lens: a saturated core, and flare over the rest of the image."""
    blob = _make_blob(size, rng, (0.7, 1.3), max_offset=0.4)
    flare = _to_image(np.repeat(blob, 3, axis=2) * rng.uniform(280, 450) + rng.uniform(0, 70))
    gain = rng.uniform(0.4, 1.2)
    return lambda image, elapsed_s: cv2.addWeighted(add_sensor_noise(image, 2, rng), gain, flare, 1, 0)


def make_upside_down(size: Size, rng: Generator) -> Degradation:
    return lambda image, elapsed_s: cv2.rotate(image, cv2.ROTATE_180)


def make_sideways(size: Size, rng: Generator) -> Degradation:
    """The frame keeps its size, so it shows an enlarged central part of the scene."""
    angle_deg = float(rng.choice((-90, 90))) + rng.uniform(-8, 8)
    affine = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), angle_deg, max(size) / min(size))
    return lambda image, elapsed_s: cv2.warpAffine(image, affine, size, borderMode=cv2.BORDER_REFLECT)
