"""Randomised symbols of signal lamps and of their look-alikes, each drawn as a square uint8 mask."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from wearable.messages import FloatArray, ImageArray

MASK_SIZE_PX = 64
SymbolRenderer = Callable[[Generator], ImageArray]
_Point = Sequence[float] | FloatArray
_SUBPIXEL_BITS = 3
_SEGMENTS_BY_DIGIT = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")
_SEGMENT_ENDPOINTS = {
    "a": (0, 0, 1, 0),
    "b": (1, 0, 1, 1),
    "c": (1, 1, 1, 2),
    "d": (0, 2, 1, 2),
    "e": (0, 1, 0, 2),
    "f": (0, 0, 0, 1),
    "g": (0, 1, 1, 1),
}


class _Canvas:
    """A mask with drawing methods whose coordinates run from -1 to 1, rightwards and downwards."""

    def __init__(self) -> None:
        self.mask: ImageArray = np.zeros((MASK_SIZE_PX, MASK_SIZE_PX), np.uint8)

    def draw_polyline(self, width: float, *points: _Point) -> None:
        thickness_px = max(round(width * MASK_SIZE_PX / 2), 1)
        cv2.polylines(self.mask, [_to_fixed_point(points)], False, (255,), thickness_px, shift=_SUBPIXEL_BITS)

    def fill_polygon(self, *points: _Point) -> None:
        cv2.fillPoly(self.mask, [_to_fixed_point(points)], (255,), shift=_SUBPIXEL_BITS)

    def draw_circle(self, x: float, y: float, radius: float, thickness_px: int = cv2.FILLED) -> None:
        centre = _to_fixed_point([(x, y)])[0].tolist()
        fixed_point_radius = round(radius * MASK_SIZE_PX / 2 * 2**_SUBPIXEL_BITS)
        cv2.circle(self.mask, centre, fixed_point_radius, (255,), thickness_px, shift=_SUBPIXEL_BITS)


def _to_fixed_point(points: Sequence[_Point]) -> ImageArray:
    return np.asarray((np.array(points) + 1) * (MASK_SIZE_PX / 2 * 2**_SUBPIXEL_BITS), np.int32)


def _compute_limb_points(
    start: Sequence[float], segment_length: float, upper_angle: float, lower_angle: float
) -> list[Sequence[float]]:
    """Return the start, joint and end of a limb. Angles are in radians from straight down."""
    joint = start[0] + segment_length * math.sin(upper_angle), start[1] + segment_length * math.cos(upper_angle)
    end = joint[0] + segment_length * math.sin(lower_angle), joint[1] + segment_length * math.cos(lower_angle)
    return [start, joint, end]


def draw_walking_figure(rng: Generator) -> ImageArray:
    canvas = _Canvas()
    lean = rng.uniform(0, 0.16)
    limb_width = rng.uniform(0.09, 0.24)
    stride_angle = rng.uniform(0.22, 0.62)
    arm_angle = rng.uniform(0.25, 0.9)
    head_radius = rng.uniform(0.11, 0.19)
    hip = (0, rng.uniform(-0.02, 0.2))
    shoulder = (lean, -0.8 + 2 * head_radius)
    leg_segment_length = (0.86 - hip[1]) / 2 / math.cos(stride_angle * 0.85)
    canvas.draw_circle(1.4 * lean, -0.92 + head_radius, head_radius)
    if rng.random() < 0.2:  # the brim of a hat
        canvas.draw_polyline(0.07, (1.4 * lean - 0.26, -0.82 + rng.uniform(0, 0.08)), (1.4 * lean + 0.26, -0.82))
    canvas.draw_polyline(limb_width * rng.uniform(1.4, 2.2), (lean, shoulder[1] + 0.08), hip)
    for angle, upper_range, lower_range in (
        (stride_angle, (0.9, 1.4), (0.3, 1.1)),
        (-stride_angle, (0.4, 1), (0.9, 1.5)),
    ):
        angles = angle * rng.uniform(*upper_range), angle * rng.uniform(*lower_range)
        canvas.draw_polyline(limb_width, *_compute_limb_points(hip, leg_segment_length, *angles))
    for angle, upper_range, lower_range in ((arm_angle, (0.5, 1), (0.8, 1.9)), (-arm_angle, (0.8, 1.2), (0, 1))):
        arm_segment_length = rng.uniform(0.26, 0.36)
        angles = angle * rng.uniform(*upper_range), angle * rng.uniform(*lower_range)
        canvas.draw_polyline(limb_width * 0.7, *_compute_limb_points(shoulder, arm_segment_length, *angles))
    return canvas.mask


def draw_standing_figure(rng: Generator) -> ImageArray:
    canvas = _Canvas()
    head_radius = rng.uniform(0.11, 0.18)
    shoulder_x = rng.uniform(0.12, 0.28)
    limb_width = rng.uniform(0.1, 0.23)
    hip_y = rng.uniform(0.05, 0.3)
    shoulder_y = -0.86 + 2 * head_radius
    foot_x = rng.uniform(0.08, 0.2)
    has_outstretched_arms = rng.random() < 0.08
    arm_angle = 1.57 if has_outstretched_arms else rng.uniform(0.1, 0.55)
    forearm_angle = arm_angle if has_outstretched_arms else arm_angle * rng.uniform(-0.3, 0.8)
    canvas.draw_circle(0, -0.92 + head_radius, head_radius)
    hip_x = shoulder_x * 0.85
    canvas.fill_polygon((-shoulder_x, shoulder_y), (shoulder_x, shoulder_y), (hip_x, hip_y), (-hip_x, hip_y))
    for side in (-1, 1):
        canvas.draw_polyline(limb_width, (side * 0.1, hip_y - 0.1), (side * foot_x, 0.87))
        arm = _compute_limb_points((side * shoulder_x, shoulder_y + 0.06), 0.31, side * arm_angle, side * forearm_angle)
        canvas.draw_polyline(limb_width * 0.7, *arm)
    return canvas.mask


def draw_hand(rng: Generator) -> ImageArray:
    canvas = _Canvas()
    palm_x = rng.uniform(0.3, 0.44)
    finger_width = rng.uniform(0.1, 0.2)
    finger_spread = rng.uniform(1, 1.2)
    wrist_x = palm_x * rng.uniform(0.6, 0.9)
    canvas.fill_polygon(
        (-palm_x, -0.1), (palm_x, -0.1), (palm_x, 0.55), (wrist_x, 0.9), (-wrist_x, 0.9), (-palm_x, 0.55)
    )
    for x, tip_y in zip(np.linspace(-palm_x + 0.07, palm_x - 0.07, 4), (-0.58, -0.78, -0.87, -0.75), strict=True):
        canvas.draw_polyline(finger_width, (x, 0), (x * finger_spread, tip_y))
    thumb_tip = palm_x + rng.uniform(0.15, 0.33), rng.uniform(-0.15, 0.15)
    canvas.draw_polyline(finger_width * 1.2, (palm_x - 0.1, 0.55), thumb_tip)
    return canvas.mask


def draw_disc(rng: Generator) -> ImageArray:
    canvas = _Canvas()
    canvas.draw_circle(0, 0, rng.uniform(0.55, 0.98))
    mask = canvas.mask
    if rng.random() < 0.3:  # partly occluded by its visor, from above or from the side
        mask = mask.T.copy()
        mask[: rng.integers(MASK_SIZE_PX // 2)] = 0
    return mask.T.copy() if rng.random() < 0.4 else mask


def draw_block(rng: Generator) -> ImageArray:
    """Draw a trapezoid: a lit window, a lantern, or a lamp too blurred to show its shape."""
    canvas = _Canvas()
    top_x, bottom_x = rng.uniform(0.08, 0.5, 2)
    half_height = rng.uniform(0.5, 0.9)
    if rng.random() < 0.6:
        top_x = bottom_x
    canvas.fill_polygon(
        (-top_x, -half_height), (top_x, -half_height), (bottom_x, half_height), (-bottom_x, half_height)
    )
    return canvas.mask


def draw_arrow(rng: Generator) -> ImageArray:
    canvas = _Canvas()
    angle = rng.choice((0, 0, 0, 2, -2, 4, 1, -1)) * math.pi / 4
    rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    stroke_width = rng.uniform(0.12, 0.34)
    barb_x = rng.uniform(0.45, 0.72)
    barb_y = rng.uniform(-0.25, 0.15)
    arrowhead = np.array([(-barb_x, barb_y), (0, -0.8), (barb_x, barb_y)]) @ rotation
    if rng.random() < 0.4:
        canvas.fill_polygon(*arrowhead)
    else:
        canvas.draw_polyline(stroke_width, *arrowhead)
    canvas.draw_polyline(stroke_width, *np.array([(0, rng.uniform(-0.7, -0.1)), (0, 0.8)]) @ rotation)
    return canvas.mask


def draw_bicycle(rng: Generator) -> ImageArray:
    canvas = _Canvas()
    stroke_width = rng.uniform(0.06, 0.14)
    for wheel_x in (-0.55, 0.55):
        canvas.draw_circle(wheel_x, 0.25, 0.34, round(stroke_width * MASK_SIZE_PX / 2))
    canvas.draw_polyline(stroke_width, (-0.55, 0.25), (-0.25, -0.3), (0.35, -0.3), (0, 0.25), (-0.3, -0.45))
    canvas.draw_polyline(stroke_width, (0.55, 0.25), (0.3, -0.5), (0.5, -0.5))
    return canvas.mask


def draw_digits(rng: Generator) -> ImageArray:
    """Draw one or two seven-segment digits."""
    canvas = _Canvas()
    stroke_width = rng.uniform(0.08, 0.2)
    for left_x in (-0.75, 0.17)[rng.integers(2) :]:
        for segment in _SEGMENTS_BY_DIGIT[rng.integers(10)]:
            endpoints = np.reshape(_SEGMENT_ENDPOINTS[segment], (2, 2)) * (0.56, 0.72) + (left_x, -0.72)
            canvas.draw_polyline(stroke_width, *endpoints)
    return canvas.mask


def draw_countdown_bars(rng: Generator) -> ImageArray:
    canvas = _Canvas()
    half_width = rng.uniform(0.15, 0.4)
    for y in np.linspace(0.75, -0.9, 7)[: rng.integers(2, 8)]:
        canvas.fill_polygon((-half_width, y), (half_width, y), (0, y + 0.2))
    return canvas.mask


def draw_tram_symbol(rng: Generator) -> ImageArray:
    """Draw a bar or a cross, as on tram signals, lane signals and pharmacy signs."""
    canvas = _Canvas()
    stroke_width = rng.uniform(0.15, 0.5)
    octant = rng.integers(4)
    for angle in (np.array([octant, octant + 2]) * math.pi / 4)[: rng.integers(1, 3)]:
        endpoint = np.array([math.cos(angle), math.sin(angle)]) * 0.75
        canvas.draw_polyline(stroke_width, endpoint, -endpoint)
    return canvas.mask


def draw_letter(rng: Generator) -> ImageArray:
    canvas = _Canvas()
    text = str(rng.choice(list("AAAKXXYRHNMPTBS&4k")))
    cv2.putText(canvas.mask, text, (10, 54), cv2.FONT_HERSHEY_SIMPLEX, 2.1, (255,), int(rng.integers(3, 9)))
    return canvas.mask


def draw_scribble(rng: Generator) -> ImageArray:
    canvas = _Canvas()
    stroke_width = rng.uniform(0.08, 0.3)
    for _ in range(rng.integers(1, 5)):
        canvas.draw_polyline(stroke_width, *rng.uniform(-0.8, 0.8, (2, 2)))
    return canvas.mask


def apply_lamp_style(mask: ImageArray, rng: Generator) -> ImageArray:
    """Randomly mirror `mask`, reduce it to an outline, and break it into individual LEDs."""
    if rng.random() < 0.5:
        mask = cv2.flip(mask, 1)
    if rng.random() < 0.2:
        mask = cv2.subtract(mask, cv2.erode(mask, np.ones((int(rng.integers(5, 9)),) * 2, np.uint8)))
    if rng.random() < 0.25:
        led_pitch_px = rng.integers(3, 5)
        is_led = np.arange(MASK_SIZE_PX) % led_pitch_px < led_pitch_px - 1
        mask = mask * np.outer(is_led, is_led)
    return mask
