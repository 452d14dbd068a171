"""Frames in; a `WalkwayObservation` out for each keyframe, about five times a second."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.geometry.ground_plane import GroundPlaneEstimator, PointMatches, RelativePose
from wearable.geometry.rotations import make_rotation_matrix
from wearable.messages import FloatArray, ImageArray, Observation
from wearable.object_classes import ObjectGroup, get_object_class
from wearable.vision.walkway import keyframe_flow, parallax
from wearable.vision.walkway.free_space import OUT_OF_VIEW, compute_free_space_profile
from wearable.vision.walkway.level_view import LevelView, make_camera_matrix
from wearable.walkway_messages import ClassMask, SurfaceClass, WalkwayObservation

SegmentFunction = Callable[[ImageArray], ClassMask]
"""Maps a BGR image to a mask that covers all of it, at any resolution."""

KEYFRAME_INTERVAL_S = 0.19
"""Just under 0.2 s, so that timestamp jitter at 5, 10, 15 or 30 frames/s does not cost a frame."""
_STANDING_KEYFRAME_INTERVAL_S = 0.39
_STANDING_DELAY_S = 2.0
_MAX_STANDING_SPEED_M_S = 0.15
_YAW_PERSISTENCE = 0.85
_MAX_KEYFRAME_GAP_S = 1.0
_MIN_THUMBNAIL_SIDE_PX = 48
_POINT_NOISE_PX = 0.25
_TARGET_BASELINE_M = 0.45
_MIN_BASELINE_M = 0.2
_MAX_BASELINE_KEYFRAME_COUNT = 4
_SWEEP_IMAGE_SCALE = 0.65
"""Makes a thumbnail's pixels about the size of the plane sweep's."""
_MIN_LOWER_ROW_CELL_COUNT = 20
_BELOW_GROUND_KERNEL = np.ones((13, 21), np.uint8)
_MIN_ROAD_USER_SCORE = 0.4
_NARROW_GROUND_FRACTION = 0.05
_WIDE_GROUND_FRACTION = 0.4
_MAX_UPHILL_RAD = math.radians(5)
_MAX_SUSPECT_KEYFRAME_COUNT = 5
_HORIZON_MARGIN_RAD = math.radians(4)
"""The ground in a street mask typically ends this far below the horizon."""


@dataclass(frozen=True)
class _EarlierKeyframe:
    sweep_image: ImageArray
    pose: RelativePose
    """From the current camera to this keyframe's."""


class WalkwayPerception:
    def __init__(self, segment: SegmentFunction, camera_height_m: float) -> None:
        self._segment = segment
        self._camera_height_m = camera_height_m
        self._estimator = GroundPlaneEstimator(camera_height_m)
        self._keyframe_t = -math.inf
        self._last_moving_t = -math.inf
        self._last_yaw_rad = 0.0
        self._suspect_keyframe_count = 0
        self._keyframe_image: ImageArray | None = None
        self._rotation_since_keyframe: FloatArray = np.eye(3)
        self._earlier_keyframes: deque[_EarlierKeyframe] = deque(maxlen=_MAX_BASELINE_KEYFRAME_COUNT)
        self._below_ground_cells: tuple[LevelView, NDArray[np.bool_]] | None = None
        """Where the latest keyframe showed something below the ground plane."""
        self.class_mask: ClassMask | None = None
        """The network's output for the latest keyframe."""

    def process_frame(
        self, image: ImageArray, thumbnail: ImageArray, observation: Observation
    ) -> WalkwayObservation | None:
        """Call with every frame. `thumbnail` is the grey image from which `observation.rotation_rad` was estimated."""
        self._accumulate_rotation(observation)
        if observation.is_blank or min(thumbnail.shape) < _MIN_THUMBNAIL_SIDE_PX:
            self.class_mask = None
            return None
        interval_s = observation.t - self._keyframe_t
        if observation.is_repeated or 0 <= interval_s < self._get_keyframe_interval_s():
            return None

        self.class_mask = self._segment(image)
        mask = _mark_road_users(self.class_mask, observation)
        width, height = observation.image_size
        half_extent_tan = (width / 2 / observation.focal_px, height / 2 / observation.focal_px)
        keyframe_image = keyframe_flow.apply_high_pass(thumbnail)
        self._update_ego_motion(keyframe_image, mask, half_extent_tan, interval_s)
        self._check_attitude(mask, half_extent_tan[1])
        ego_motion = self._estimator.ego_motion
        speed_m_s = math.hypot(ego_motion.right_m, ego_motion.forward_m) / interval_s
        if not ego_motion.is_tracked or speed_m_s > _MAX_STANDING_SPEED_M_S:
            self._last_moving_t = observation.t
        self._keyframe_t = observation.t
        self._keyframe_image = keyframe_image
        self._rotation_since_keyframe = np.eye(3)

        view = LevelView(half_extent_tan, ego_motion)
        level_mask = view.warp_image(mask, view.level_to_camera, 1, cv2.INTER_NEAREST, OUT_OF_VIEW)
        parallax_map = self._measure_parallax(keyframe_image, view)
        self._below_ground_cells = (view, _find_lower_level(parallax_map))
        profile = compute_free_space_profile(level_mask, parallax_map, view, self._camera_height_m)
        return WalkwayObservation(ego_motion, profile)

    def _accumulate_rotation(self, observation: Observation) -> None:
        """The rotation is most often lost to blur in a quick head turn, so the last yaw is extrapolated."""
        up, right, clockwise = observation.rotation_rad or (0.0, _YAW_PERSISTENCE * self._last_yaw_rad, 0.0)
        self._last_yaw_rad = right
        self._rotation_since_keyframe = self._rotation_since_keyframe @ make_rotation_matrix(right, up, clockwise)

    def _get_keyframe_interval_s(self) -> float:
        is_standing = self._keyframe_t - self._last_moving_t >= _STANDING_DELAY_S
        return _STANDING_KEYFRAME_INTERVAL_S if is_standing else KEYFRAME_INTERVAL_S

    def _update_ego_motion(
        self, image: ImageArray, mask: ClassMask, half_extent_tan: tuple[float, float], interval_s: float
    ) -> None:
        previous_image = self._keyframe_image
        if previous_image is None or previous_image.shape != image.shape or not 0 < interval_s < _MAX_KEYFRAME_GAP_S:
            self._estimator = GroundPlaneEstimator(self._camera_height_m, _estimate_pitch(mask, half_extent_tan[1]))
            self._earlier_keyframes.clear()
            return

        pixels = keyframe_flow.select_corners(image)
        columns, rows = (pixels * np.divide(mask.shape, image.shape)[::-1]).astype(int).T
        # Road users move, and a point on a step or a stripe is easily matched to the next one.
        is_untrackable = (mask == SurfaceClass.ROAD_USER) | (mask == SurfaceClass.STAIRS)
        is_static = cv2.dilate(is_untrackable.view(np.uint8), np.ones((3, 3), np.uint8)) == 0
        is_ground = cv2.erode((mask <= SurfaceClass.TERRAIN).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        is_selected = is_static[rows, columns]
        pixels = pixels[is_selected]
        is_ground_point = is_ground[rows, columns][is_selected]

        camera_matrix = make_camera_matrix(image.shape, half_extent_tan)
        focal_px = camera_matrix.diagonal()[:2]
        centre_px = camera_matrix[:2, 2]
        points = (pixels - centre_px) / focal_px
        rotation = self._rotation_since_keyframe
        predicted_points = self._estimator.predict_previous_points(points, is_ground_point, rotation, interval_s)
        if self._below_ground_cells is not None:
            # Without this, the estimate would settle on a lower level once that fills the bottom of the image.
            previous_view, cells = self._below_ground_cells
            is_ground_point &= ~previous_view.sample_cells(cells, predicted_points)
        previous_pixels, is_reliable = keyframe_flow.track_points(
            image, previous_image, pixels, predicted_points * focal_px + centre_px
        )
        matches = PointMatches(
            current_points=points[is_reliable],
            previous_points=(previous_pixels[is_reliable] - centre_px) / focal_px,
            is_ground=is_ground_point[is_reliable],
            noise_std=_POINT_NOISE_PX / float(focal_px[0]),
        )
        pose = self._estimator.update(matches, rotation, interval_s)
        extended_keyframes = [
            _EarlierKeyframe(keyframe.sweep_image, keyframe.pose.compose(pose)) for keyframe in self._earlier_keyframes
        ]
        self._earlier_keyframes.clear()
        if self._estimator.ego_motion.is_tracked:
            self._earlier_keyframes.extend(extended_keyframes)

    def _check_attitude(self, mask: ClassMask, half_height_tan: float) -> None:
        """Reset the attitude from the mask if it has drifted while untracked, or puts wide ground above the horizon."""
        ego_motion = self._estimator.ego_motion
        ground_top_rad = _find_ground_top_rad(mask, half_height_tan, _WIDE_GROUND_FRACTION)
        is_contradicted = ground_top_rad is not None and ego_motion.pitch_rad > ground_top_rad + _MAX_UPHILL_RAD
        is_suspect = is_contradicted or not ego_motion.is_tracked
        self._suspect_keyframe_count = self._suspect_keyframe_count + 1 if is_suspect else 0
        has_drifted = self._suspect_keyframe_count >= _MAX_SUSPECT_KEYFRAME_COUNT
        if has_drifted or (is_contradicted and not ego_motion.is_tracked):
            self._estimator.reset_attitude(_estimate_pitch(mask, half_height_tan))
            self._suspect_keyframe_count = 0

    def _measure_parallax(self, keyframe_image: ImageArray, view: LevelView) -> parallax.ParallaxMap:
        """Sweep against the latest keyframe that gives the target baseline, or else against the earliest."""
        sweep_image = cv2.resize(
            cv2.GaussianBlur(keyframe_image, (3, 3), 0), None, fx=_SWEEP_IMAGE_SCALE, fy=_SWEEP_IMAGE_SCALE
        )
        parallax_map = parallax.make_empty_parallax_map(view)
        for keyframe in reversed(self._earlier_keyframes):
            baseline_m = float(np.linalg.norm(keyframe.pose.translation_m))
            is_earliest = keyframe is self._earlier_keyframes[0]
            if baseline_m >= (_MIN_BASELINE_M if is_earliest else _TARGET_BASELINE_M):
                parallax_map = parallax.compute_parallax_map(
                    sweep_image, keyframe.sweep_image, keyframe.pose, view, self._camera_height_m
                )
                break
        self._earlier_keyframes.append(_EarlierKeyframe(sweep_image, RelativePose(np.eye(3), np.zeros(3))))
        return parallax_map


def _find_lower_level(parallax_map: parallax.ParallaxMap) -> NDArray[np.bool_]:
    """Return the cells near those below the ground plane. The surface there is probably below it too."""
    below_counts = parallax_map.is_below_ground.sum(axis=1, keepdims=True)
    ground_counts = parallax_map.is_on_ground.sum(axis=1, keepdims=True)
    is_lower_row = below_counts > ground_counts + _MIN_LOWER_ROW_CELL_COUNT
    is_below = parallax_map.is_below_ground | is_lower_row
    is_near_below = cv2.dilate(is_below.view(np.uint8), _BELOW_GROUND_KERNEL) > 0
    return np.asarray(is_near_below & ~parallax_map.is_on_ground)


def _mark_road_users(mask: ClassMask, observation: Observation) -> ClassMask:
    """Relabel obstacle pixels inside detected people and vehicles, such as bags and legs, as road users.

    The tracker warns of those, and they move. Poles are kept in a vehicle's box: one may stand before a parked car.
    """
    marked_mask = mask.copy()
    detections = observation.detections
    scale = np.tile(np.divide(mask.shape[::-1], observation.image_size), 2)
    for box, score, label in zip(detections.boxes, detections.scores, detections.labels, strict=True):
        group = get_object_class(label).group
        if score >= _MIN_ROAD_USER_SCORE and group is not ObjectGroup.OBSTACLE:
            left, top, right, bottom = (box * scale).round().clip(min=0).astype(int)
            region = marked_mask[top:bottom, left:right]
            is_relabelled = (region == SurfaceClass.OBJECT) | (region == SurfaceClass.STRUCTURE)
            if group is not ObjectGroup.VEHICLE:
                is_relabelled |= region == SurfaceClass.POLE
            region[is_relabelled] = SurfaceClass.ROAD_USER
    return marked_mask


def _find_ground_top_rad(mask: ClassMask, half_height_tan: float, min_fraction: float) -> float | None:
    """Return the angle below the optical axis of the highest row in which `min_fraction` is sidewalk or road."""
    ground_rows = np.flatnonzero((mask <= SurfaceClass.ROAD).mean(axis=1) > min_fraction)
    return math.atan((2 * ground_rows[0] / len(mask) - 1) * half_height_tan) if len(ground_rows) else None


def _estimate_pitch(mask: ClassMask, half_height_tan: float) -> float:
    """Return a first guess of the pitch, from the highest row that contains ground."""
    ground_top_rad = _find_ground_top_rad(mask, half_height_tan, _NARROW_GROUND_FRACTION)
    if ground_top_rad is None:
        return 0.0
    # A near wall also lowers the top of the ground, so a guess above level is limited.
    return min(ground_top_rad - _HORIZON_MARGIN_RAD, _HORIZON_MARGIN_RAD)
