"""A head-mounted camera carried towards a scene's hazard, with gait, head scanning, motion blur and darkness."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from wearable.config import DEFAULT_FOV_DEG, CameraSettings
from wearable.geometry.intrinsics import compute_focal_length
from wearable.geometry.rotations import make_rotation_matrix
from wearable.messages import ImageArray
from wearable_bench.walkway.renderer import Camera
from wearable_bench.walkway.scenes import Scene

IMAGE_SIZE = (416, 312)
"""The size at which the walkway network sees a 4:3 frame."""
FOCAL_PX = compute_focal_length(IMAGE_SIZE[0], DEFAULT_FOV_DEG)
FRAME_RATE_HZ = 5
"""Only keyframes are rendered, which makes the rotation between frames harder to track than on a real camera."""
_END_DISTANCE_M = 0.8
_NIGHT_EXPOSURE_S = 1 / 40
_FULL_SCALE_PHOTON_COUNT = 15
_READ_NOISE_VARIANCE = 4
_SENSOR_PIXELS_PER_PIXEL = (640 / IMAGE_SIZE[0]) ** 2
"""The reference darkening applies to a frame 640 pixels wide, which is then reduced to IMAGE_SIZE."""
_PHOTON_COUNTS = (_FULL_SCALE_PHOTON_COUNT * (np.arange(256) / 255) ** 2.2).astype(np.float32)
_NOISE_STDS = np.sqrt(_PHOTON_COUNTS + _READ_NOISE_VARIANCE)
_DARK_TONE_CURVE = np.round(127.5 * (np.arange(256) / 255) ** (1 / 2.2)).astype(np.uint8)


@dataclass(frozen=True)
class RenderedFrame:
    t: float
    image: ImageArray
    camera: Camera
    distance_m: float
    """Along the path to the hazard."""
    speed_m_s: float


def render_approach(scene: Scene, is_night: bool, rng: np.random.Generator) -> Iterator[RenderedFrame]:
    speed_m_s = rng.uniform(0.8, 1.5)
    start_distance_m = 2.5 + 4.5 * speed_m_s
    step_rate_hz = 1.2 + 0.5 * speed_m_s
    # The settings keep their default height, so this spread is an error of scale.
    height_m = CameraSettings().height_m + rng.uniform(-0.06, 0.06)
    mean_pitch_rad = math.radians(rng.uniform(-14, 2))
    scan_amplitude_rad = math.radians(rng.uniform(0, 25))
    scan_rate_rad_s = math.tau / rng.uniform(3, 6)
    step_phase, scan_phase, nod_phase = rng.uniform(0, math.tau, 3)
    path_rotation = make_rotation_matrix(scene.approach_rad, 0.0, 0.0)
    noise_pool = rng.standard_normal(2 * IMAGE_SIZE[0] * IMAGE_SIZE[1] * 3, np.float32) if is_night else None
    for index in range(int((start_distance_m - _END_DISTANCE_M) / speed_m_s * FRAME_RATE_HZ)):
        t = index / FRAME_RATE_HZ
        distance_m = start_distance_m - speed_m_s * t
        step_rad = math.tau * step_rate_hz * t + step_phase
        scan_rad = scan_rate_rad_s * t + scan_phase
        position_m = np.array([0.03 * math.sin(step_rad / 2), 0.022 * math.sin(step_rad) - height_m, -distance_m])
        pitch_rad = mean_pitch_rad + 0.015 * math.sin(step_rad + 1) + 0.04 * math.sin(1.1 * t + nod_phase)
        rotation = make_rotation_matrix(
            scan_amplitude_rad * math.sin(scan_rad), pitch_rad, 0.02 * math.sin(step_rad / 2)
        )
        camera = Camera(IMAGE_SIZE, FOCAL_PX, path_rotation @ position_m, path_rotation @ rotation)
        image = cv2.GaussianBlur(camera.render_image(scene.rectangles, scene.sky_colour), (3, 3), 0.6)
        if noise_pool is not None:
            yaw_rate_rad_s = scan_amplitude_rad * scan_rate_rad_s * abs(math.cos(scan_rad))
            image = cv2.blur(image, (1 + 2 * round(yaw_rate_rad_s * _NIGHT_EXPOSURE_S * FOCAL_PX / 2), 1))
            offset = rng.integers(image.size)
            noise = noise_pool[offset : offset + image.size].reshape(image.shape)
            image = darken_image(image, noise / math.sqrt(_SENSOR_PIXELS_PER_PIXEL))
        yield RenderedFrame(t=t, image=image, camera=camera, distance_m=distance_m, speed_m_s=speed_m_s)


def darken_image(image: ImageArray, unit_noise: ImageArray) -> ImageArray:
    """Apply shot noise, read noise and half the usual brightness. `unit_noise` is float32, shaped like `image`."""
    photon_counts = cv2.add(cv2.LUT(image, _PHOTON_COUNTS), cv2.multiply(cv2.LUT(image, _NOISE_STDS), unit_noise))
    linear_image = cv2.convertScaleAbs(np.maximum(photon_counts, 0), alpha=255 / _FULL_SCALE_PHOTON_COUNT)
    return cv2.LUT(linear_image, _DARK_TONE_CURVE)
