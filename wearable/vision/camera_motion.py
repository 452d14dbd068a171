"""Estimate the camera's rotation between two frames from the sparse optical flow of the background."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.messages import FloatArray, ImageArray
from wearable.vision.preprocessing import resize_long_side

_THUMBNAIL_SIZE_PX = 320
_MIN_THUMBNAIL_SIDE_PX = 32
_HEADING_TANGENTS = np.array(
    [(x, y) for x in (-1.2, -0.7, -0.45, -0.3, -0.15, 0, 0.15, 0.3, 0.45, 0.7, 1.2) for y in (-0.2, 0)]
)
"""(headings, 2) hypotheses for the focus of expansion, as tangents right and down from the optical axis."""
_HEADING_PRIOR_COSTS = np.log1p((_HEADING_TANGENTS**2).sum(axis=1) / 0.25**2)
_IDENTITY = np.eye(3)


@dataclass(frozen=True)
class CameraMotionConfig:
    """Distances are in thumbnail pixels."""

    max_corner_count: int = 90
    min_point_count: int = 10
    min_inlier_count: int = 8
    min_inlier_fraction: float = 0.2
    max_affine_residual_px: float = 12
    """A point that is further from the affine fit is a tracking failure, not parallax."""
    flow_std_px: float = 0.15
    residual_scales: tuple[float, ...] = (6, 3, 1.5, 1, 1)
    """The scale of the Cauchy loss in each iteration of reweighted least squares, in units of `flow_std_px`."""
    outward_residual_scale: float = 15
    """Walking causes outward flow, so an outward residual is barely penalised."""


_DEFAULT_CONFIG = CameraMotionConfig()


def make_thumbnail(image: ImageArray) -> ImageArray:
    """Convert a BGR image to (height, width) uint8 grey with a long side of 320 pixels."""
    return cv2.cvtColor(resize_long_side(image, _THUMBNAIL_SIZE_PX), cv2.COLOR_BGR2GRAY)


def estimate_rotation(
    before: ImageArray,
    after: ImageArray,
    width: int,
    focal_px: float,
    moving_boxes: FloatArray,
    config: CameraMotionConfig = _DEFAULT_CONFIG,
) -> tuple[float, float, float] | None:
    """Return pitch (up), yaw (right) and roll (clockwise) in radians between two thumbnails, or None if unmeasurable.

    `focal_px` and `moving_boxes`, (N, 4), are in the pixels of a frame that is `width` wide. The boxes are excluded.
    """
    scale = before.shape[1] / width
    start, end = track_background_points(before, after, moving_boxes * scale, config)
    if len(start) < config.min_point_count:
        return None
    affine, inlier_mask = cv2.estimateAffine2D(start, end, ransacReprojThreshold=1.0, maxIters=200)
    if affine is None or inlier_mask.sum() < max(config.min_inlier_count, config.min_inlier_fraction * len(start)):
        return None
    affine_residuals_px = np.linalg.norm(start @ affine[:, :2].T + affine[:, 2] - end, axis=1)
    is_plausible = affine_residuals_px < config.max_affine_residual_px
    centre = (np.array(before.shape[::-1]) - 1) / 2
    thumbnail_focal_px = focal_px * scale
    pitch_rad, yaw_rad, roll_rad = _fit_rotation_with_heading(
        start=(start[is_plausible] - centre) / thumbnail_focal_px,
        end=(end[is_plausible] - centre) / thumbnail_focal_px,
        is_inlier=inlier_mask[is_plausible, 0] > 0,
        flow_std=config.flow_std_px / thumbnail_focal_px,
        config=config,
    ).tolist()
    return pitch_rad, yaw_rad, roll_rad


def compute_rotation_jacobian(x: FloatArray, y: FloatArray) -> FloatArray:
    """Return (N, 2, 3): the x and y flow of points at tangents `x`, `y` per radian of pitch, yaw and roll."""
    return np.array([[x * y, -1 - x * x, y], [1 + y * y, -x * y, -x]]).transpose(2, 0, 1)


def track_background_points(
    before: ImageArray, after: ImageArray, moving_boxes: FloatArray, config: CameraMotionConfig = _DEFAULT_CONFIG
) -> tuple[FloatArray, FloatArray]:
    """Track corners outside `moving_boxes` with Lucas-Kanade. Return their (N, 2) float32 start and end positions."""
    no_points = np.empty((0, 2), np.float32)
    if min(before.shape) < _MIN_THUMBNAIL_SIDE_PX:
        return no_points, no_points
    half_size = cv2.pyrDown(before)
    background_mask = np.zeros_like(half_size)
    background_mask[4:-4, 4:-4] = 255
    for x1, y1, x2, y2 in (moving_boxes / 2 + (-2, -2, 3, 3)).clip(0).astype(int):
        background_mask[y1:y2, x1:x2] = 0
    corners = cv2.goodFeaturesToTrack(half_size, config.max_corner_count, 0.002, 8, mask=background_mask)
    if corners is None:
        return no_points, no_points
    start = corners.reshape(-1, 2) * 2
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02)
    end, status, _ = cv2.calcOpticalFlowPyrLK(
        before, after, start, start.copy(), winSize=(13, 13), maxLevel=3, criteria=criteria, minEigThreshold=1e-5
    )
    is_tracked = status.ravel() > 0
    return np.asarray(start[is_tracked], np.float32), np.asarray(end.reshape(-1, 2)[is_tracked], np.float32)


def _fit_rotation_with_heading(
    start: FloatArray, end: FloatArray, is_inlier: NDArray[np.bool_], flow_std: float, config: CameraMotionConfig
) -> FloatArray:
    """Return the rotation whose residual flow points away from a focus of expansion. Points are (N, 2) tangents.

    Walking also moves near objects in the image. Plain least squares would report a wall on one side as a steady yaw,
    and objects on a collision course would then appear to drift off it. So the rotation is fitted for each heading
    hypothesis, and the results are averaged by their posterior probability.
    """
    x, y = ((start + end) / 2).T
    flow = end - start
    jacobian = compute_rotation_jacobian(x, y)
    initial_rotation = np.linalg.lstsq(jacobian[is_inlier].reshape(-1, 3), flow[is_inlier].ravel(), rcond=None)[0]

    # For each heading, each point gives one radial and one tangential equation.
    radial = (np.stack([x, y]) - _HEADING_TANGENTS[..., None]).astype(np.float32)
    unit_radial = radial / (np.hypot(radial[:, :1], radial[:, 1:]) + 1e-9)
    radial_x, radial_y = unit_radial.transpose(1, 0, 2)[:, :, None]
    # Each is (4, N) in units of `flow_std`. Float32 with the points on the last axis is the fastest layout.
    x_equations, y_equations = np.ascontiguousarray(
        np.dstack([jacobian, flow]).transpose(1, 2, 0) / flow_std, np.float32
    )
    equations = np.concatenate(
        [radial_x * x_equations + radial_y * y_equations, radial_x * y_equations - radial_y * x_equations], axis=2
    )
    design_matrices = equations[:, :3]
    observed_flow = equations[:, 3]
    transposed_equations = equations.transpose(0, 2, 1)
    # A tangential residual is never outward.
    outward_thresholds = np.repeat(np.array([0, np.inf], np.float32), len(x))

    rotations = initial_rotation[None]
    for residual_scale in config.residual_scales:
        residuals = observed_flow - (rotations[:, None].astype(np.float32) @ design_matrices)[:, 0]
        # Arithmetic is faster than np.where, whose branches are unpredictable here.
        outward_increase = np.float32(config.outward_residual_scale**2 - residual_scale**2)
        squared_scales = (residuals > outward_thresholds) * outward_increase + residual_scale**2
        squared_residuals = residuals * residuals
        normal_equations = (design_matrices / (squared_scales + squared_residuals)[:, None]) @ transposed_equations
        rotations = np.linalg.solve(normal_equations[..., :3] + _IDENTITY, normal_equations[..., 3:])[..., 0]
    costs = np.log1p(squared_residuals / squared_scales).sum(axis=1) / 2 + _HEADING_PRIOR_COSTS
    posterior = np.exp(costs.min() - costs)
    return np.asarray(posterior @ rotations / posterior.sum())
