"""Detect zebra stripes, and estimate their bearing and heading."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from wearable.config import DEFAULT_FOV_DEG
from wearable.geometry.intrinsics import compute_focal_length
from wearable.geometry.profile_columns import compute_column_bearings_deg, select_columns
from wearable.messages import Crosswalk, FloatArray, ImageArray
from wearable.vision.preprocessing import resize_image
from wearable.walkway_messages import ClassMask, FreeSpaceProfile, SurfaceClass

GROUND_VIEW_SIZE = (192, 112)
GROUND_VIEW_FOCAL_PX = 148.0
GROUND_VIEW_PRINCIPAL_POINT = (95.5, 40.0)
"""Every image is warped to this virtual camera, which spans 66 degrees and mostly covers the ground."""
BEARING_UNIT_RAD = 0.5
"""The unit of the network's bearing output."""

CrosswalkNetwork = Callable[[ImageArray], FloatArray]
"""Map ground views, (N, 112, 192) uint8, to (N, 5): presence logit, nearness logit, bearing, and the cosine and sine of
twice the heading."""


@dataclass(frozen=True)
class CrosswalkConfig:
    min_presence_logit: float = 1.0
    min_off_road_logit: float = 5.5
    """Applies if the class mask shows no road at the stripes. It mistakes some near, dark or tinted ones for stairs."""
    min_road_fraction: float = 0.15
    sector_half_width_deg: float = 20.0
    flatness_half_width_deg: float = 8.0
    max_level_change_distance_m: float = 6.0
    min_heading_norm: float = 0.7
    """The heading output is a mean of unit vectors, so its norm is small when several headings are plausible."""


_DEFAULT_CONFIG = CrosswalkConfig()


def _make_camera_matrix(focal_x_px: float, focal_y_px: float, centre_x: float, centre_y: float) -> FloatArray:
    return np.array([[focal_x_px, 0, centre_x], [0, focal_y_px, centre_y], [0, 0, 1]])


_GROUND_VIEW_PIXEL_TO_RAY = np.linalg.inv(
    _make_camera_matrix(GROUND_VIEW_FOCAL_PX, GROUND_VIEW_FOCAL_PX, *GROUND_VIEW_PRINCIPAL_POINT)
)


def warp_to_ground_view(
    grey: ImageArray, focal_px: float, rotation_matrix: FloatArray | None = None, border_mode: int = cv2.BORDER_CONSTANT
) -> ImageArray:
    """Warp (height, width) uint8 to the virtual camera at the same position, optionally rotated by a (3, 3) matrix."""
    height, width = grey.shape
    # Downscale first, since warpPerspective does not filter against aliasing.
    scale = min(1.3 * GROUND_VIEW_FOCAL_PX / focal_px, 1)
    source = resize_image(grey, (max(round(width * scale), 1), max(round(height * scale), 1)))
    source_height, source_width = source.shape
    camera_matrix = _make_camera_matrix(
        focal_x_px=focal_px * source_width / width,
        focal_y_px=focal_px * source_height / height,
        centre_x=(source_width - 1) / 2,
        centre_y=(source_height - 1) / 2,
    )
    pixel_to_ray = _GROUND_VIEW_PIXEL_TO_RAY if rotation_matrix is None else rotation_matrix @ _GROUND_VIEW_PIXEL_TO_RAY
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(
        source, camera_matrix @ pixel_to_ray, GROUND_VIEW_SIZE, flags=flags, borderMode=border_mode
    )


def detect_crosswalk(
    network: CrosswalkNetwork,
    grey: ImageArray,
    focal_px: float,
    get_class_mask: Callable[[], ClassMask] | None = None,
    config: CrosswalkConfig = _DEFAULT_CONFIG,
) -> Crosswalk | None:
    """Return the crosswalk in a (height, width) uint8 image, or None if there is none.

    `get_class_mask` returns the walkway mask of the whole image. It is called only if the result depends on it.
    """
    outputs = network(warp_to_ground_view(grey, focal_px)[None])[0]
    presence_logit, nearness_logit, bearing, heading_cosine, heading_sine = outputs.tolist()
    if presence_logit < config.min_presence_logit:
        return None
    bearing_deg = math.degrees(bearing * BEARING_UNIT_RAD)
    if get_class_mask and presence_logit < config.min_off_road_logit:
        half_width_tan = grey.shape[1] / 2 / focal_px
        if not _is_on_road(get_class_mask(), half_width_tan, bearing_deg, config):
            return None
    heading_deg = None
    if math.hypot(heading_cosine, heading_sine) > config.min_heading_norm:
        heading_deg = math.degrees(math.atan2(heading_sine, heading_cosine) / 2)
    return Crosswalk(bearing_deg=bearing_deg, heading_deg=heading_deg, is_near=nearness_logit > 0)


def detect_crosswalk_in_photo(
    network: CrosswalkNetwork, image: ImageArray, segment: Callable[[ImageArray], ClassMask] | None = None
) -> Crosswalk | None:
    """Assumes that the BGR `image` has the default field of view. `segment` maps it to its walkway mask."""
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    focal_px = compute_focal_length(max(grey.shape), DEFAULT_FOV_DEG)
    return detect_crosswalk(network, grey, focal_px, partial(segment, image) if segment else None)


def has_level_change(profile: FreeSpaceProfile, bearing_deg: float, config: CrosswalkConfig = _DEFAULT_CONFIG) -> bool:
    """Return whether parallax shows a drop, or stairs that rise or descend, in most columns near `bearing_deg`."""
    has_stairs = (profile.stairs_m <= config.max_level_change_distance_m) & (profile.stairs_slope != 0)
    has_drop = profile.drop_m <= config.max_level_change_distance_m
    columns = select_columns(profile, bearing_deg, config.flatness_half_width_deg)
    return bool((has_stairs | has_drop)[columns].mean() > 0.5)


def _is_on_road(mask: ClassMask, half_width_tan: float, bearing_deg: float, config: CrosswalkConfig) -> bool:
    """Check the lower half of `mask` around `bearing_deg`, without the road users that hide the ground."""
    row_count, column_count = mask.shape
    column_bearings_deg = compute_column_bearings_deg(column_count, half_width_tan)
    is_in_sector = np.abs(column_bearings_deg - bearing_deg) <= config.sector_half_width_deg
    counts = np.bincount(mask[row_count // 2 :, is_in_sector].ravel(), minlength=len(SurfaceClass)).tolist()
    visible_count = sum(counts) - counts[SurfaceClass.ROAD_USER]
    road_count: int = counts[SurfaceClass.ROAD]
    return bool(road_count > max(config.min_road_fraction * visible_count, counts[SurfaceClass.STAIRS]))
