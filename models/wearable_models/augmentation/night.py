"""Night synthesis: convert daylight images to what cameras record at night.

`image` arguments are uint8 BGR (height, width, 3). `radiance` is float32 linear light of the same shape, where 1 is
white. Boxes are (objects, 4): x1, y1, x2, y2 in pixels.
"""

import cv2
import numpy as np
from numpy.random import Generator

from wearable.messages import FloatArray, ImageArray

_GAMMA = 2.2
_SRGB_TO_LINEAR = ((np.arange(256) / 255) ** _GAMMA).astype(np.float32)
_ILLUMINANTS_BGR = np.array(
    [
        (0.2, 0.6, 1.5),  # sodium
        (0.55, 0.9, 1.3),  # warm white
        (0.65, 1.15, 0.8),  # fluorescent
        (1.15, 1, 0.85),  # cool LED
        (1.6, 0.9, 0.6),  # dusk
        (1, 1, 1),  # neutral
    ]
)
_HEADLIGHT_ILLUMINANT_INDICES = [1, 3, 5]
_SIGN_COLOURS_BGR = np.array([(0.05, 0.05, 2), (0.6, 1.5, 0.1), (2, 0.5, 0.1)])
_TAIL_LIGHT_BGR = _SIGN_COLOURS_BGR[0]


def augment_daylight(image: ImageArray, rng: Generator) -> ImageArray:
    """Vary white balance, exposure and gamma; occasionally convert to monochrome or add motion blur."""
    channel_gains = np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.08, 3))
    lookup_table = (_SRGB_TO_LINEAR[:, None] * channel_gains).clip(0, 1) ** (rng.uniform(0.85, 1.2) / _GAMMA) * 255
    image = cv2.LUT(image, lookup_table.round().astype(np.uint8)[None])
    if rng.random() < 0.1:
        image = cv2.cvtColor(_to_monochrome(image, rng), cv2.COLOR_GRAY2BGR)
    return apply_motion_blur(image, rng) if rng.random() < 0.15 else image


def simulate_exposure(
    image: ImageArray, rng: Generator, photons: float = 15, read_noise: float = 2, white: float = 127.5
) -> ImageArray:
    """Simulate a raw sensor that collects `photons` from a white pixel and shows it at the grey level `white`.

    The defaults are the reference darkening that the benchmarks use.
    """
    radiance = _add_sensor_noise(to_linear_light(image), photons, read_noise, rng)
    return cv2.convertScaleAbs(cv2.pow(radiance.clip(0, 1), 1 / _GAMMA), alpha=white)


def simulate_low_light_sensor(image: ImageArray, rng: Generator) -> ImageArray:
    """Simulate faint uniform light, such as starlight, on a camera without image processing."""
    if rng.random() < 0.2:
        image = _to_monochrome(image, rng)
    photons = sample_log_uniform(rng, 7, 60)
    read_noise = rng.uniform(1, 2.6)
    white = rng.uniform(80, 210)
    exposure = simulate_exposure(image, rng, photons, read_noise, white)
    if rng.random() < 0.2:  # imitate the device's temporal denoiser, which blends in a slightly blurred history
        previous_exposure = simulate_exposure(image, rng, photons, read_noise, white)
        history = cv2.GaussianBlur(previous_exposure, (0, 0), rng.uniform(0.5, 0.9))
        history_weight = rng.uniform(0.4, 0.7)
        exposure = cv2.addWeighted(exposure, 1 - history_weight, history, history_weight, 0)
    return cv2.cvtColor(exposure, cv2.COLOR_GRAY2BGR) if exposure.ndim == 2 else exposure


def simulate_night_street(
    image: ImageArray, person_boxes: FloatArray, vehicle_boxes: FloatArray, rng: Generator
) -> ImageArray:
    """Simulate uneven coloured lighting, lamps and headlights, on a camera that denoises and compresses."""
    height, width = image.shape[:2]
    if rng.random() < 0.3:
        image = apply_motion_blur(image, rng)
    radiance = to_linear_light(image, contrast=rng.uniform(1, 1.5))  # no skylight fills in the shadows
    if rng.random() < 0.6:
        radiance = _darken_sky(radiance, rng)
    emission = _render_emissive_highlights(radiance, rng) if rng.random() < 0.5 else 0
    desaturation = rng.uniform(0, 0.7)  # narrow-band lamps render colours poorly
    radiance = np.asarray(cv2.transform(radiance, np.eye(3) * (1 - desaturation) + desaturation / 3), np.float32)
    radiance *= _sample_illumination_field(height, width, rng)
    radiance *= sample_log_uniform(rng, 0.004, 0.12) / (float(radiance.mean()) + 0.02)
    if len(person_boxes) and rng.random() < 0.5:
        radiance *= _sample_upper_body_shadow(height, person_boxes[rng.integers(len(person_boxes))], rng)
    radiance += emission + _render_lamps(height, width, person_boxes, vehicle_boxes, rng)
    if rng.random() < 0.2:
        radiance = _to_monochrome(radiance, rng)
    photons = sample_log_uniform(rng, 25, 1500) / (float(np.median(radiance[::8, ::8])) + 0.003)
    return _simulate_isp(_add_sensor_noise(radiance, photons, rng.uniform(1, 5), rng), rng)


def degrade_night_image(image: ImageArray, rng: Generator) -> ImageArray:
    """Simulate a less sensitive camera than the one that took a real night image."""
    if rng.random() < 0.25:
        image = apply_motion_blur(image, rng)
    channel_gains = sample_log_uniform(rng, 0.15, 1.5) * np.exp(rng.normal(0, 0.15, 3))
    radiance = np.asarray(cv2.transform(to_linear_light(image), np.diag(channel_gains)), np.float32)
    if rng.random() < 0.15:
        radiance = _to_monochrome(radiance, rng)
    photons = sample_log_uniform(rng, 20, 5000) / (float(radiance.mean()) + 0.003)
    return _simulate_isp(_add_sensor_noise(radiance, photons, rng.uniform(1, 4), rng), rng)


def darken_calibration_image(image: ImageArray, index: int, rng: Generator) -> ImageArray:
    """Darken the images with an odd `index`, alternating between the two night simulations."""
    if index % 4 == 1:
        return simulate_low_light_sensor(image, rng)
    if index % 4 == 3:
        no_boxes = np.empty((0, 4))
        return simulate_night_street(image, no_boxes, no_boxes, rng)
    return image


def to_linear_light(image: ImageArray, contrast: float = 1) -> FloatArray:
    return np.asarray(cv2.LUT(image, _SRGB_TO_LINEAR ** np.float32(contrast)), np.float32)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def apply_motion_blur(image: ImageArray, rng: Generator) -> ImageArray:
    dx, dy = (int(offset) for offset in rng.normal(0, (2.5, 1.5)).round().clip(-5, 5))
    return blur_along_line(image, 2 * dx, 2 * dy)


def blur_along_line(image: ImageArray, dx: int, dy: int) -> ImageArray:
    """Average over a centred line that spans `dx` by `dy` pixels, each at most 10 in magnitude."""
    kernel = np.zeros((11, 11), np.float32)
    x, y = 5 - dx // 2, 5 - dy // 2
    cv2.line(kernel, (x, y), (x + dx, y + dy), (1.0,))
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def apply_jpeg_compression(image: ImageArray, rng: Generator) -> ImageArray:
    """Encode and decode at a random quality. The result is BGR even if `image` is monochrome."""
    _, encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 98))))
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def _add_sensor_noise(radiance: FloatArray, photons: float, read_noise: float, rng: Generator) -> FloatArray:
    """Add the Gaussian approximation of shot noise, and read noise in electrons."""
    noise_std = np.sqrt(radiance * photons + read_noise**2) / photons
    return np.asarray(radiance + noise_std * rng.standard_normal(radiance.shape, np.float32), np.float32)


def _to_monochrome(image: ImageArray, rng: Generator) -> ImageArray:
    """Mix the channels with random weights, biased to red as on a sensor without an infrared filter."""
    return cv2.transform(image, rng.dirichlet((2, 4, 4))[None])


def _darken_sky(radiance: FloatArray, rng: Generator) -> FloatArray:
    """Attenuate areas that are bright in the blue channel and near the top of the image."""
    sky_mask = ((cv2.blur(radiance[..., 0], (3, 3)) - 0.35) * 4).clip(0, 1)
    sky_mask *= np.linspace(rng.uniform(1.5, 3), -0.5, len(radiance), dtype=np.float32).clip(0, 1)[:, None]
    return np.asarray(radiance * (1 - rng.uniform(0.85, 0.995) * sky_mask)[..., None], np.float32)


def _sample_illumination_field(height: int, width: int, rng: Generator) -> FloatArray:
    """Return a smooth (height, width, 3) gain with a mean of about 1 that blends two illuminants."""
    row_count, column_count = rng.integers(2, 7, 2) * max(1, round(height / 256))
    log_intensity = rng.normal(0, rng.uniform(0.2, 1.2), (row_count, column_count, 1))
    log_intensity += np.linspace(-1, 1, row_count)[:, None, None] * rng.uniform(-0.3, 1.2)  # lamps light the ground
    illuminants = _ILLUMINANTS_BGR[rng.integers(len(_ILLUMINANTS_BGR), size=2)]
    log_primary, log_secondary = np.log(illuminants) * rng.uniform(0.4, 1.2)
    blend = rng.random((row_count, column_count, 1)) ** 3
    log_field = (log_intensity + log_primary * (1 - blend) + log_secondary * blend).astype(np.float32)
    coarse_field = np.exp(cv2.resize(log_field, (width // 8, height // 8), interpolation=cv2.INTER_CUBIC))
    return np.asarray(cv2.resize(coarse_field / coarse_field.mean(), (width, height)), np.float32)


def _render_emissive_highlights(radiance: FloatArray, rng: Generator) -> FloatArray:
    """In random regions, turn the image's highlights into light sources such as windows, which backlight people."""
    region_mask = cv2.resize(rng.normal(-0.6, 1, (6, 6)).astype(np.float32), radiance.shape[1::-1]).clip(0, 1)
    highlight_level = np.quantile(radiance[::8, ::8, 1], rng.uniform(0.8, 0.97)) + 0.01
    highlight_mask = (radiance[..., 1] / highlight_level - 0.9).clip(0, 1)
    colour = _ILLUMINANTS_BGR[rng.integers(len(_ILLUMINANTS_BGR))] * sample_log_uniform(rng, 0.5, 8)
    return np.asarray(cv2.transform(np.asarray(region_mask * highlight_mask, np.float32), colour[:, None]), np.float32)


def _sample_upper_body_shadow(height: int, person_box: FloatArray, rng: Generator) -> FloatArray:
    """Return a (height, 1, 1) gain. Lamps point down, so they often light a person's legs but not the upper body."""
    person_height = person_box[3] - person_box[1]
    edge_row = person_box[1] + person_height * rng.uniform(0.1, 0.7)
    shadow_depth = (edge_row - np.arange(height)) / (person_height * rng.uniform(0.15, 0.7))
    return np.asarray(sample_log_uniform(rng, 0.04, 0.5) ** (shadow_depth + 0.5).clip(0, 1), np.float32)[:, None, None]


def _render_lamps(
    height: int, width: int, person_boxes: FloatArray, vehicle_boxes: FloatArray, rng: Generator
) -> FloatArray:
    """Return the radiance of lamps, windows and vehicle lights, with glare. They are drawn at half resolution."""
    emitters = np.zeros((height // 2, width // 2, 3), np.float32)
    for _ in range(rng.poisson(rng.choice([0.3, 2, 6]) * height / 256)):
        palette = _SIGN_COLOURS_BGR if rng.random() < 0.15 else _ILLUMINANTS_BGR
        colour = palette[rng.integers(len(palette))]
        x = int(rng.random() * width / 2)
        y = int(rng.random() ** 1.5 * height * 0.35)
        if rng.random() < 0.6:
            radius = int(rng.integers(0, 4))
            cv2.circle(emitters, (x, y), radius, (colour * sample_log_uniform(rng, 0.5, 25)).tolist(), -1)
        else:
            _draw_window_row(emitters, x, y, colour, rng)
    for box in vehicle_boxes / 2:
        _draw_vehicle_lights(emitters, box, rng)
    for x1, y1, x2, y2 in person_boxes / 2:  # people occlude the lamps, most of which are behind them
        emitters[int(y1) : int(y2), int(0.8 * x1 + 0.2 * x2) : int(0.2 * x1 + 0.8 * x2) + 1] = 0
    halo = cv2.GaussianBlur(cv2.resize(emitters, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), (0, 0), 2.5)
    glare = cv2.GaussianBlur(emitters, (0, 0), 0.6) + 0.1 * cv2.GaussianBlur(emitters, (0, 0), 2.5)
    glare += rng.uniform(0.02, 0.2) * cv2.resize(halo, emitters.shape[1::-1])
    return np.asarray(cv2.resize(glare, (width, height)), np.float32)


def _draw_window_row(emitters: FloatArray, x: int, y: int, colour: FloatArray, rng: Generator) -> None:
    width, height = (int(side) for side in rng.integers(1, 7, 2))
    for window_index in np.flatnonzero(rng.random(4) < 0.7).tolist():
        rectangle = (x + window_index * (width + 2), y, width, height)
        cv2.rectangle(emitters, rectangle, (colour * sample_log_uniform(rng, 0.1, 1.5)).tolist(), -1)


def _draw_vehicle_lights(emitters: FloatArray, box: FloatArray, rng: Generator) -> None:
    x1, y1, x2, y2 = box
    is_side_view = x2 - x1 >= 2 * (y2 - y1)
    if rng.random() >= 0.5 or is_side_view:
        return
    if rng.random() < 0.4:
        colour = _TAIL_LIGHT_BGR
    else:
        colour = _ILLUMINANTS_BGR[rng.choice(_HEADLIGHT_ILLUMINANT_INDICES)] * sample_log_uniform(rng, 1, 40)
    y = int(y1 + (y2 - y1) * rng.uniform(0.5, 0.65))
    for width_fraction in (0.17, 0.83):
        cv2.circle(emitters, (int(x1 + (x2 - x1) * width_fraction), y), int((y2 - y1) * 0.06), colour.tolist(), -1)


def _sample_denoiser_artifacts(shape: tuple[int, ...], rng: Generator) -> FloatArray:
    """Return what in-camera denoising leaves in shadows, in grey levels: coarse grain, row noise and a colour cast."""
    height, width, *channel_shape = shape
    grain_size = rng.uniform(1.5, 5)
    grain = rng.standard_normal((round(height / grain_size), round(width / grain_size), *channel_shape), np.float32)
    row_noise = rng.normal(0, rng.uniform(0, 0.6), (height, 1, *[1] * len(channel_shape)))
    offset = (row_noise + rng.uniform(0, rng.uniform(0, 10), channel_shape)).astype(np.float32)
    return np.asarray(cv2.resize(grain, (width, height)) * rng.uniform(0.5, 3) + offset, np.float32)


def _simulate_isp(radiance: FloatArray, rng: Generator) -> ImageArray:
    """Simulate an image signal processor: smoothing, tone curve, black level and compression."""
    radiance = np.asarray(cv2.GaussianBlur(radiance, (0, 0), rng.uniform(0.3, 1.6)), np.float32)
    toned = cv2.pow(radiance.clip(0, 1), 1 / rng.uniform(1.5, 2.6))
    black_level = rng.uniform(-0.02, 0.5 * min(float(np.median(toned[::8, ::8])), 0.2))
    levels = np.asarray((toned - black_level).clip(0) * (255 / (1 - black_level)), np.float32)
    if rng.random() < 0.75:
        levels += _sample_denoiser_artifacts(levels.shape, rng)
    gain = sample_log_uniform(rng, 1, 3.5) if rng.random() < 0.3 else 1  # some cameras brighten night scenes strongly
    return apply_jpeg_compression(cv2.convertScaleAbs(levels.clip(0), alpha=gain), rng)
