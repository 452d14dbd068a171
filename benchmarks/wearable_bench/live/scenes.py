"""Camera input for the live benchmarks. Render it before measuring, so that rendering does not compete for the CPU."""

from collections.abc import Iterator

import cv2
import numpy as np

from wearable.demo.canvas import Canvas
from wearable.demo.figures import draw_person
from wearable.demo.scene import FOCAL_PX, FRAME_SIZE, WALK_SIGNAL_START_T, compute_camera_pose, render_frame
from wearable.demo.street import Street
from wearable.messages import ImageArray

FPS = 30
_MAX_WALK_DURATION_S = 20
"""The demo reaches its kerb just after this."""
_RUNNER_SCENE_DURATION_S = 4.0
_RUNNER_START_M = 8.0
_RUNNER_END_M = 1.5
_RUNNER_SPEED_M_S = 3.0


def render_approaching_runner() -> Iterator[ImageArray]:
    """A person runs at a stationary wearer. The street is then empty, so that a repeat starts a new track."""
    rng = np.random.default_rng(0)
    canvas = _draw_background(Street(rng))
    background = canvas.image
    for index in range(round(_RUNNER_SCENE_DURATION_S * FPS)):
        t = index / FPS
        canvas.image = background.copy()
        distance_m = _RUNNER_START_M - _RUNNER_SPEED_M_S * t
        if distance_m > _RUNNER_END_M:
            draw_person(
                canvas,
                0,
                distance_m,
                gait_phase_rad=9 * t,
                coat_colour=(50, 60, 170),
                trousers_colour=(75, 55, 40),
                brightness=0.9,
            )
        yield _add_blur_and_noise(canvas.image, rng)


def render_walk(duration_s: float) -> Iterator[ImageArray]:
    rng = np.random.default_rng(0)
    street = Street(rng)
    frame_count = round(min(duration_s, _MAX_WALK_DURATION_S) * FPS)
    return (render_frame(street, index / FPS, rng) for index in range(frame_count))


def render_empty_street() -> Iterator[ImageArray]:
    """One second of a static view, in which only the sensor noise changes."""
    rng = np.random.default_rng(0)
    canvas = _draw_background(Street(rng))
    return (_add_blur_and_noise(canvas.image, rng) for _ in range(FPS))


def render_walk_signal() -> Iterator[ImageArray]:
    """The wearer stands at a kerb, facing a signal that shows walk."""
    rng = np.random.default_rng(0)
    street = Street(rng)
    return (render_frame(street, WALK_SIGNAL_START_T + 0.5, rng) for _ in range(7))


def _draw_background(street: Street) -> Canvas:
    canvas = Canvas(FRAME_SIZE, FOCAL_PX, *compute_camera_pose(0))
    street.draw_background(canvas)
    return canvas


def _add_blur_and_noise(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    blurred = cv2.GaussianBlur(image, (0, 0), 0.7)
    return cv2.addWeighted(blurred, 1, rng.integers(0, 15, image.shape, np.uint8), 1, -7)
