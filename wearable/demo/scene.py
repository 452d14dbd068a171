"""The demo scene: a pedestrian passing on the left, a passing car, a head-on pedestrian, a pole, and a crossing."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from wearable.config import DEFAULT_FOV_DEG
from wearable.demo import figures
from wearable.demo.canvas import Canvas
from wearable.demo.street import SIDE_STREET_Z_RANGE_M, Street, compute_illumination
from wearable.geometry.intrinsics import compute_focal_length
from wearable.geometry.rotations import make_rotation_matrix
from wearable.messages import FloatArray, Frame, ImageArray

FRAME_SIZE = (640, 480)
FOCAL_PX = compute_focal_length(FRAME_SIZE[0], DEFAULT_FOV_DEG)
_FPS = 15
_DURATION_S = 30
_KERB_ARRIVAL_T = 21.5
WALK_SIGNAL_START_T = 25.0
_CROSSING_START_T = 26.5
_WALKING_SPEED_M_S = 1.2
_POLE_X_M = 0.15
_POLE_Z_M = 20.0
_POLE_DETOUR_START_T = 15.3
_POLE_DETOUR_DURATION_S = 2.6
_POLE_DETOUR_M = 0.45
_CAR_X_M = -4.8


def compute_camera_pose(t: float) -> tuple[FloatArray, FloatArray]:
    """Return the (3,) camera position and (3, 3) orientation at time `t`, with gait and head scanning."""
    walked_s = min(t, _KERB_ARRIVAL_T) + max(t - _CROSSING_START_T, 0)
    gait_phase_rad = math.tau * 1.8 * walked_s
    detour_fraction = min(max((t - _POLE_DETOUR_START_T) / _POLE_DETOUR_DURATION_S, 0), 1)
    x_m = 0.025 * math.sin(gait_phase_rad / 2) - _POLE_DETOUR_M * math.sin(math.pi * detour_fraction) ** 2
    position = np.array([x_m, -1.6 + 0.02 * math.sin(gait_phase_rad), _WALKING_SPEED_M_S * walked_s])
    orientation = make_rotation_matrix(
        yaw=0.1 * math.sin(0.9 * t),
        pitch=-0.03 + 0.01 * math.sin(gait_phase_rad + 1),
        roll=0.012 * math.sin(gait_phase_rad / 2),
    )
    return position, orientation


def render_frame(street: Street, t: float, rng: np.random.Generator) -> ImageArray:
    canvas = Canvas(FRAME_SIZE, FOCAL_PX, *compute_camera_pose(t))
    street.draw_background(canvas)
    figures.draw_signal(canvas, 1.9, SIDE_STREET_Z_RANGE_M[1] + 0.5, shows_walk=t >= WALK_SIGNAL_START_T)
    # Drawn back to front. The head-on pedestrian sidesteps just before contact.
    head_on_z = 29 - 1.2 * t
    car_z = 80 - 8 * t
    passing_z = 14 - 1.2 * t
    sidestep_m = 0.8 * min(max(t - 10.6, 0), 1)
    figures.draw_car(canvas, _CAR_X_M, car_z, (150, 150, 155), float(compute_illumination(np.array(car_z))))
    figures.draw_pole(canvas, _POLE_X_M, _POLE_Z_M)
    for x, z, coat_colour, trousers_colour in (
        (sidestep_m, head_on_z, (50, 60, 170), (75, 55, 40)),
        (-0.95, passing_z, (150, 110, 60), (40, 40, 45)),
    ):
        brightness = 0.4 + 0.6 * float(compute_illumination(np.array(z)))
        figures.draw_person(canvas, x, z, 5.5 * t + x, coat_colour, trousers_colour, brightness)
    thumbnail = cv2.resize(canvas.image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    glare = cv2.resize(cv2.GaussianBlur(cv2.subtract(thumbnail, np.full_like(thumbnail, 170)), (0, 0), 3), FRAME_SIZE)
    image = cv2.addWeighted(cv2.GaussianBlur(canvas.image, (0, 0), 0.7), 1, glare, 3, 0)
    return cv2.addWeighted(image, 1, rng.integers(0, 15, image.shape, np.uint8), 1, -7)


def generate_demo_frames() -> Iterator[Frame]:
    rng = np.random.default_rng(0)
    street = Street(rng)
    for index in range(_DURATION_S * _FPS):
        yield Frame(index / _FPS, render_frame(street, index / _FPS, rng))
