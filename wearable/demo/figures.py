"""People, cars and a pedestrian signal, facing the camera."""

import math
from collections.abc import Sequence

from wearable.demo.canvas import Canvas, Color, scale_brightness

_SKIN_BGR = (105, 135, 185)
_HAIR_BGR = (18, 22, 32)
_SHOE_BGR = (16, 16, 18)
_TYRE_BGR = (8, 8, 8)


class _ShapePainter:
    """Draws camera-facing shapes, in metres to the right of and above an origin (x, z) on the ground."""

    def __init__(self, canvas: Canvas, x: float, z: float, brightness: float) -> None:
        self.canvas = canvas
        self.x = x
        self.z = z
        self.brightness = brightness

    def draw_polygon(self, colour: Color, *points: Sequence[float]) -> None:
        """Each point is (x, height) or (x, height, depth behind the origin)."""
        world_points = [(self.x + point[0], -point[1], self.z + sum(point[2:])) for point in points]
        self.canvas.draw_polygon(world_points, scale_brightness(colour, self.brightness))

    def draw_symmetric_polygon(self, colour: Color, *right_half: tuple[float, float], depth_m: float = 0) -> None:
        self.draw_polygon(
            colour, *((x, y, depth_m) for x, y in right_half), *((-x, y, depth_m) for x, y in right_half[::-1])
        )

    def draw_limb(self, colour: Color, *joints: tuple[float, float, float]) -> None:
        """Each joint is (x, height, half width). The right side is shaded."""
        left = [(x - half_width, y) for x, y, half_width in joints]
        right = [(x + half_width, y) for x, y, half_width in joints[::-1]]
        self.draw_polygon(colour, *left, *right)
        self.draw_polygon(
            scale_brightness(colour, 0.65), *((x + half_width / 4, y) for x, y, half_width in joints), *right
        )

    def draw_ellipse(
        self, colour: Color, x: float, y: float, radius_x_m: float, radius_y_m: float, depth_m: float = 0
    ) -> None:
        self.canvas.draw_ellipse(
            (self.x + x, -y, self.z + depth_m), radius_x_m, radius_y_m, scale_brightness(colour, self.brightness)
        )


def draw_person(
    canvas: Canvas,
    x: float,
    z: float,
    gait_phase_rad: float,
    coat_colour: Color,
    trousers_colour: Color,
    brightness: float,
) -> None:
    painter = _ShapePainter(canvas, x, z, brightness)
    for side in (-1, 1):
        swing = side * math.sin(gait_phase_rad)
        foot_lift_m = 0.13 * max(swing, 0)
        hip = (side * 0.09, 0.92, 0.092)
        knee = (side * 0.1, 0.5 + foot_lift_m / 2, 0.066)
        ankle = (side * 0.09, 0.08 + foot_lift_m, 0.05)
        painter.draw_limb(scale_brightness(trousers_colour, 1 - 0.25 * swing), hip, knee, ankle)
        painter.draw_ellipse(_SHOE_BGR, side * 0.095, 0.045 + foot_lift_m, 0.058, 0.048)
        hand = (side * (0.265 - 0.02 * swing), 0.86 + 0.05 * abs(swing))
        painter.draw_ellipse(_SKIN_BGR, hand[0], hand[1] - 0.05, 0.034, 0.058)
        painter.draw_limb(
            scale_brightness(coat_colour, 0.9),
            (side * 0.18, 1.42, 0.03),
            (side * 0.21, 1.34, 0.055),
            (side * 0.255, 1.12, 0.05),
            (*hand, 0.04),
        )
    painter.draw_limb(coat_colour, (0, 1.48, 0.06), (0, 1.42, 0.19), (0, 1.25, 0.18), (0, 1.05, 0.165), (0, 0.83, 0.19))
    painter.draw_symmetric_polygon((170, 175, 180), (0.055, 1.47), (0.03, 1.3), (0.02, 0.86))
    painter.draw_limb(scale_brightness(_SKIN_BGR, 0.8), (0, 1.53, 0.042), (0, 1.46, 0.046), (0, 1.41, 0.01))
    painter.draw_ellipse(_HAIR_BGR, 0, 1.625, 0.088, 0.092)
    painter.draw_ellipse(_SKIN_BGR, 0, 1.58, 0.071, 0.088)
    painter.draw_ellipse(_HAIR_BGR, -0.015, 1.672, 0.07, 0.036)
    for side in (-1, 1):
        painter.draw_ellipse(scale_brightness(_SKIN_BGR, 0.35), side * 0.031, 1.6, 0.016, 0.008)
    painter.draw_ellipse(scale_brightness(_SKIN_BGR, 0.6), 0, 1.533, 0.023, 0.006)


def draw_car(canvas: Canvas, x: float, z: float, body_colour: Color, brightness: float) -> None:
    painter = _ShapePainter(canvas, x, z, brightness)
    glass_colour = (38, 32, 28)
    side = 1 if x < canvas.camera_position[0] else -1
    painter.draw_polygon((6, 7, 8), (-1, 0, -0.1), (1, 0, -0.1), (1, 0, 4.3), (-1, 0, 4.3))
    side_x_m = side * 0.88
    roof_x_m = side * 0.62
    painter.draw_polygon(
        scale_brightness(body_colour, 0.6),
        (side_x_m, 0.98, 1.1),
        (roof_x_m, 1.48, 1.8),
        (roof_x_m, 1.48, 3.4),
        (side_x_m, 0.98, 4.1),
    )
    for start, end in ((1.35, 2.5), (2.62, 3.7)):
        window_bottom_x_m = side * 0.87
        window_top_x_m = side * 0.66
        painter.draw_polygon(
            glass_colour,
            (window_bottom_x_m, 1.02, start),
            (window_top_x_m, 1.41, max(start, 1.85)),
            (window_top_x_m, 1.41, min(end, 3.3)),
            (window_bottom_x_m, 1.02, end),
        )
    painter.draw_polygon(
        scale_brightness(body_colour, 0.7),
        (side_x_m, 0.22, 0),
        (side_x_m, 0.75, 0),
        (side_x_m, 0.98, 1.1),
        (side_x_m, 0.98, 4.2),
        (side_x_m, 0.25, 4.3),
    )
    for axle_z_m in (3.4, 0.8):
        for colour, radius in ((_TYRE_BGR, 0.34), ((120, 120, 120), 0.19)):
            angles_rad = [step * math.tau / 14 for step in range(14)]
            painter.draw_polygon(
                colour,
                *(
                    (side_x_m, 0.33 + radius * math.sin(angle_rad), axle_z_m + radius * math.cos(angle_rad))
                    for angle_rad in angles_rad
                ),
            )
    painter.draw_polygon(
        body_colour, (-0.86, 0.98, 1.1), (-0.62, 1.48, 1.8), (0, 1.51, 1.8), (0.62, 1.48, 1.8), (0.86, 0.98, 1.1)
    )
    painter.draw_polygon(glass_colour, (-0.77, 1.01, 1.1), (-0.57, 1.43, 1.75), (0.57, 1.43, 1.75), (0.77, 1.01, 1.1))
    painter.draw_polygon(
        scale_brightness(body_colour, 1.2), (-0.84, 0.76, 0), (-0.86, 0.98, 1.1), (0.86, 0.98, 1.1), (0.84, 0.76, 0)
    )
    for sign in (-1, 1):
        painter.draw_ellipse(_TYRE_BGR, sign * 0.74, 0.22, 0.13, 0.23, depth_m=0.5)
        painter.draw_ellipse(body_colour, sign * 0.98, 1.04, 0.1, 0.06, depth_m=1.3)
    painter.draw_symmetric_polygon(
        scale_brightness(body_colour, 0.85), (0.78, 0.79), (0.88, 0.68), (0.89, 0.32), (0.82, 0.2)
    )
    painter.draw_symmetric_polygon(_TYRE_BGR, (0.42, 0.72), (0.36, 0.56))
    painter.draw_symmetric_polygon(_TYRE_BGR, (0.55, 0.42), (0.62, 0.27))
    painter.draw_symmetric_polygon((190, 195, 195), (0.25, 0.5), (0.25, 0.39))
    for sign in (-1, 1):
        painter.draw_ellipse((520, 560, 560), sign * 0.64, 0.67, 0.17, 0.075)


def draw_pole(canvas: Canvas, x: float, z: float) -> None:
    painter = _ShapePainter(canvas, x, z, 1)
    painter.draw_limb((30, 36, 42), (0, 4.0, 0.055), (0, 0, 0.07))


def draw_signal(canvas: Canvas, x: float, z: float, shows_walk: bool) -> None:
    painter = _ShapePainter(canvas, x, z, 1)
    painter.draw_symmetric_polygon((45, 52, 58), (0.05, 2.3), (0.05, 0))
    painter.draw_symmetric_polygon((40, 44, 48), (0.19, 2.98), (0.19, 2.26))
    for bottom in (2.29, 2.635):
        painter.draw_symmetric_polygon((10, 10, 10), (0.16, bottom + 0.315), (0.16, bottom))
    colour, y, stride = ((150, 220, 30), 2.305, 0.085) if shows_walk else ((35, 30, 250), 2.65, 0.025)
    painter.draw_ellipse(colour, 0, y + 0.265, 0.016, 0.016)
    painter.draw_limb(colour, (0, y + 0.225, 0.016), (0, y + 0.12, 0.012))
    for side in (-1, 1):
        painter.draw_limb(colour, (side * 0.008, y + 0.13, 0.005), (side * stride, y, 0.004))
        painter.draw_limb(colour, (side * 0.02, y + 0.22, 0.001), (side * (0.03 + stride * 0.6), y + 0.135, 0.001))
