"""`wearable bench motion`: the error of the estimated camera yaw on the rendered demo street."""

from collections.abc import Iterator

import numpy as np

from wearable.demo.scene import FOCAL_PX, FRAME_SIZE, compute_camera_pose, render_frame
from wearable.demo.street import Street
from wearable.geometry.rotations import compute_euler_angles
from wearable.messages import FloatArray
from wearable.vision.camera_motion import estimate_rotation, make_thumbnail

_DURATION_S = 12


def measure_yaw_errors(fps: int, duration_s: float, seed: int) -> FloatArray:
    """Return each frame's error in radians. No boxes are masked, so moving objects disturb the optical flow."""
    rng = np.random.default_rng(seed)
    street = Street(rng)
    times = np.arange(round(duration_s * fps) + 1) / fps
    thumbnails = [make_thumbnail(render_frame(street, t, rng)) for t in times]
    orientations = [compute_camera_pose(t)[1] for t in times]
    errors_rad = []
    for index in range(1, len(times)):
        rotation = estimate_rotation(
            thumbnails[index - 1], thumbnails[index], FRAME_SIZE[0], FOCAL_PX, np.empty((0, 4))
        )
        estimated_yaw_rad = rotation[1] if rotation else 0
        true_yaw_rad = compute_euler_angles(orientations[index - 1].T @ orientations[index])[0]
        errors_rad.append(estimated_yaw_rad - true_yaw_rad)
    return np.array(errors_rad)


def run_benchmark(seed: int) -> Iterator[str]:
    for fps in (10, 15, 30):
        drifts_deg = np.degrees(measure_yaw_errors(fps, _DURATION_S, seed).reshape(-1, fps).sum(axis=1))
        yield (
            f"Simulated, {fps} frames/s: yaw error over one second, mean {drifts_deg.mean():.2f} degrees, "
            f"root mean square {np.sqrt(np.mean(drifts_deg**2)):.2f}."
        )
