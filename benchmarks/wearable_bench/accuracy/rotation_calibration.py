"""`wearable bench circles`: the error of `wearable doctor`'s camera calibration, on turns in a rendered room."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from wearable.geometry.intrinsics import compute_focal_length
from wearable.geometry.rotations import make_rotation_matrix
from wearable.messages import ImageArray
from wearable.vision.camera_motion import make_thumbnail
from wearable.vision.rotation_calibration import calibrate_from_full_turn

_FRAME_SIZE = (320, 240)
_PANORAMA_SIZE = (1800, 900)
_LEVER_ARM_M = 0.1
"""From the axis of rotation to the camera."""


def _render_panorama(rng: np.random.Generator) -> ImageArray:
    """Return an equirectangular wall texture of random grey rectangles."""
    panorama = np.full((*_PANORAMA_SIZE[::-1], 3), 60, np.uint8)
    for x, y, width, height, grey in rng.integers(0, (*_PANORAMA_SIZE, 70, 70, 200), (2500, 5)).tolist():
        cv2.rectangle(panorama, (x, y), (x + width, y + height), (grey, grey, grey), cv2.FILLED)
    return np.asarray(cv2.GaussianBlur(panorama, (0, 0), 1))


def render_rotation(
    hfov_deg: float,
    pitch_deg: float,
    roll_deg: float,
    room_radius_m: float = 4,
    frames_per_turn: int = 180,
    seed: int = 0,
) -> Iterator[ImageArray]:
    """Render 1.1 turns to the right in a spherical room, with a varying yaw rate, nodding and sensor noise."""
    rng = np.random.default_rng(seed)
    panorama = _render_panorama(rng)
    focal_px = compute_focal_length(_FRAME_SIZE[0], hfov_deg)
    x, y = np.meshgrid(*((np.arange(side) - (side - 1) / 2) / focal_px for side in _FRAME_SIZE))
    camera_rays = np.dstack([x, y, np.ones_like(x)]).astype(np.float32)
    camera_rays /= np.linalg.norm(camera_rays, axis=2, keepdims=True)
    for turn_fraction in np.arange(round(1.1 * frames_per_turn)) / frames_per_turn:
        yaw_rad = math.tau * turn_fraction + 0.08 * math.sin(25 * turn_fraction)
        pitch_rad = math.radians(pitch_deg) + 0.02 * math.sin(40 * turn_fraction)
        rays = camera_rays @ make_rotation_matrix(yaw_rad, pitch_rad, math.radians(roll_deg)).T.astype(np.float32)
        position_m = np.array([math.sin(yaw_rad), 0, math.cos(yaw_rad)], np.float32) * _LEVER_ARM_M
        wall_points_m = position_m + rays * (room_radius_m - rays @ position_m)[..., None]
        right, down, forward = wall_points_m.transpose(2, 0, 1)
        columns = (np.arctan2(right, forward) / math.tau + 0.5) * _PANORAMA_SIZE[0]
        rows = (np.arctan2(down, np.hypot(right, forward)) / math.pi + 0.5) * _PANORAMA_SIZE[1]
        image = cv2.remap(panorama, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        yield cv2.addWeighted(image, 1, rng.integers(0, 15, image.shape, np.uint8), 1, -7)


def run_benchmark(count: int, seed: int) -> Iterator[str]:
    rng = np.random.default_rng(seed)
    errors_deg = []
    for index in range(count):
        hfov_deg, pitch_deg, roll_deg, room_radius_m = rng.uniform((45, -20, -20, 2), (110, 20, 20, 10)).tolist()
        images = render_rotation(hfov_deg, pitch_deg, roll_deg, room_radius_m, seed=seed + index)
        if calibration := calibrate_from_full_turn(map(make_thumbnail, images)):
            estimates_deg = (calibration.hfov_deg, calibration.pitch_deg, calibration.roll_deg)
            errors_deg.append(np.abs(np.subtract(estimates_deg, (hfov_deg, pitch_deg, roll_deg))))
    yield f"Measured: {len(errors_deg)} of {count} rendered turns."
    for name, errors in zip(("Field of view", "Tilt", "Lean"), np.transpose(errors_deg), strict=False):
        yield f"{name}: median error {np.median(errors):.1f} degrees, largest {errors.max():.1f}."
