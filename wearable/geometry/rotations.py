"""Conversion between Euler angles and rotation matrices. Camera axes are x right, y down and z forward."""

import math

import numpy as np

from wearable.messages import FloatArray


def make_rotation_matrix(yaw: float, pitch: float, roll: float) -> FloatArray:
    """Return the (3, 3) matrix that maps a rotated camera's coordinates to those before the rotation.

    The angles are in radians: `yaw` to the right, `pitch` up and `roll` clockwise.
    """
    (cy, sy), (cp, sp), (cr, sr) = ((math.cos(angle), math.sin(angle)) for angle in (yaw, pitch, roll))
    return np.array(
        [
            [cy * cr + sy * sp * sr, sy * sp * cr - cy * sr, sy * cp],
            [cp * sr, cp * cr, -sp],
            [cy * sp * sr - sy * cr, sy * sr + cy * sp * cr, cy * cp],
        ]
    )


def compute_euler_angles(matrix: FloatArray) -> tuple[float, float, float]:
    """Return the yaw, pitch and roll of a (3, 3) `matrix`: the inverse of `make_rotation_matrix`."""
    (_, _, xz), (yx, yy, yz), (_, _, zz) = matrix.tolist()
    return math.atan2(xz, zz), math.atan2(-yz, math.hypot(xz, zz)), math.atan2(yx, yy)
