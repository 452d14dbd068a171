"""Ego-motion and parallax on rendered frames. The supplied masks are wrong on purpose where parallax is tested."""

import math

import cv2
import numpy as np
import pytest

from wearable.geometry.rotations import make_rotation_matrix
from wearable.messages import Detections, Observation
from wearable.vision.walkway.perception import WalkwayPerception
from wearable.walkway_messages import PROFILE_COLUMN_COUNT, SurfaceClass
from wearable_bench.walkway.renderer import Camera, Rectangle

IMAGE_SIZE = (320, 240)
FOCAL_PX = 246.0
FRAME_COUNT = 7
CENTRE = slice(PROFILE_COLUMN_COUNT // 2 - 3, PROFILE_COLUMN_COUNT // 2 + 3)
NO_DETECTIONS = Detections(np.empty((0, 4)), np.empty(0), ())


def make_rectangle(corner, across, down, surface_class, texels_per_m=40):
    size = [max(round(np.linalg.norm(edge) * texels_per_m), 8) for edge in (across, down)]
    noise = np.random.default_rng(size).integers(30, 230, (size[1] // 4, size[0] // 4, 1), np.uint8)
    return Rectangle(
        texture=cv2.resize(noise.repeat(3, axis=2), size),
        corner=corner,
        across=across,
        down=down,
        surface_class=surface_class,
    )


def make_ground(near_m, far_m, depth_m=0.0, surface_class=SurfaceClass.SIDEWALK, half_width_m=9):
    corner = (-half_width_m, depth_m, far_m)
    return make_rectangle(corner, (2 * half_width_m, 0, 0), (0, 0, near_m - far_m), surface_class)


def make_upright(z_m, bottom_m, top_m, surface_class, half_width_m=0.6):
    return make_rectangle(
        (-half_width_m, -top_m, z_m), (2 * half_width_m, 0, 0), (0, top_m - bottom_m, 0), surface_class
    )


BACKDROP = make_rectangle((-20, -12, 18), (40, 0, 0), (0, 15, 0), SurfaceClass.STRUCTURE, texels_per_m=10)
STREET = [BACKDROP, make_ground(-3, 18)]


def observe_walk(
    rectangles,
    labelled_rectangles=None,
    speed_m_s=1.2,
    yaw_rad=0.0,
    pitch_rad=-0.2,
    roll_rad=0.0,
    rotation_rad=(0, 0, 0),
):
    """Walk along z to the origin, and return the last keyframe's observation."""
    perception = WalkwayPerception(lambda image: camera.render_mask(labelled_rectangles or rectangles)[1::3, 1::3], 1.6)
    for index in range(FRAME_COUNT):
        position_m = np.array([0, -1.6, (index + 1 - FRAME_COUNT) * 0.2 * speed_m_s])
        camera = Camera(IMAGE_SIZE, FOCAL_PX, position_m, make_rotation_matrix(yaw_rad, pitch_rad, roll_rad))
        image = cv2.GaussianBlur(camera.render_image(rectangles, (200, 200, 200)), (3, 3), 0.6)
        observation = Observation(
            t=0.2 * index, image_size=IMAGE_SIZE, focal_px=FOCAL_PX, detections=NO_DETECTIONS, rotation_rad=rotation_rad
        )
        walkway = perception.process_frame(image, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), observation)
    return walkway


def get_centre_range_m(ranges_m):
    return float(np.median(ranges_m[CENTRE]))


@pytest.mark.parametrize(("yaw_deg", "pitch_deg", "roll_deg"), [(0, 2, 0), (20, -12, 4), (-10, -30, -3)])
def test_attitude_speed_and_direction_of_travel_are_recovered(yaw_deg, pitch_deg, roll_deg):
    yaw_rad, pitch_rad, roll_rad = np.radians([yaw_deg, pitch_deg, roll_deg])
    motion = observe_walk(STREET, yaw_rad=yaw_rad, pitch_rad=pitch_rad, roll_rad=roll_rad).ego_motion
    assert math.degrees(motion.pitch_rad) == pytest.approx(pitch_deg, abs=1.5)
    assert math.degrees(motion.roll_rad) == pytest.approx(roll_deg, abs=1.5)
    assert math.hypot(motion.right_m, motion.forward_m) / 0.2 == pytest.approx(1.2, rel=0.1)
    assert math.degrees(math.atan2(motion.right_m, motion.forward_m)) == pytest.approx(-yaw_deg, abs=2)


def test_pitch_holds_when_the_frame_rotation_mistakes_ground_flow_for_pitching_up():
    motion = observe_walk(STREET, pitch_rad=math.radians(-30), rotation_rad=(math.radians(3), 0, 0)).ego_motion
    assert math.degrees(motion.pitch_rad) == pytest.approx(-30, abs=1.5)


def test_slow_sway_does_not_determine_the_pitch():
    assert math.degrees(observe_walk(STREET, speed_m_s=0.2).ego_motion.pitch_std_rad) > 5


def test_pitch_does_not_drift_without_limit_while_untracked():
    image = np.full((240, 320, 3), 90, np.uint8)
    perception = WalkwayPerception(lambda image: np.zeros((16, 16), np.uint8), 1.6)
    for index in range(30):
        observation = Observation(
            t=0.2 * index,
            image_size=IMAGE_SIZE,
            focal_px=FOCAL_PX,
            detections=NO_DETECTIONS,
            rotation_rad=(math.radians(3), 0, 0),
        )
        assert perception.process_frame(image, image[..., 0].copy(), observation).ego_motion.pitch_rad < -0.3


@pytest.mark.parametrize("rectangles", [STREET, [make_upright(1.5, 0, 4, SurfaceClass.STRUCTURE, 3)]])
def test_standing_gives_no_displacement_with_or_without_ground_in_view(rectangles):
    motion = observe_walk(rectangles, speed_m_s=0).ego_motion
    assert math.hypot(motion.right_m, motion.forward_m) < 0.02


def test_obstacle_that_the_mask_calls_ground_is_found_by_parallax():
    profile = observe_walk([*STREET, make_upright(3.0, 0, 0.9, SurfaceClass.SIDEWALK)]).profile
    assert get_centre_range_m(profile.obstacle_m) == pytest.approx(3.0, rel=0.15)


@pytest.mark.parametrize(
    ("surface_class", "layer"), [(SurfaceClass.OBJECT, "obstacle_m"), (SurfaceClass.STAIRS, "stairs_m")]
)
def test_flat_patch_that_the_mask_calls_a_hazard_is_refuted_by_parallax(surface_class, layer):
    labelled_rectangles = [*STREET, make_ground(3.0, 6.0, surface_class=surface_class, half_width_m=0.8)]
    standing_profile = observe_walk(STREET, labelled_rectangles, speed_m_s=0).profile
    assert get_centre_range_m(getattr(standing_profile, layer)) < 6
    assert get_centre_range_m(getattr(observe_walk(STREET, labelled_rectangles).profile, layer)) == math.inf


@pytest.mark.parametrize(("bottom_m", "expected_m"), [(1.65, 3.0), (2.3, math.inf)])
def test_sign_is_reported_only_at_head_height(bottom_m, expected_m):
    sign = make_upright(3.0, bottom_m, bottom_m + 0.5, SurfaceClass.STRUCTURE)
    profile = observe_walk([*STREET, sign], pitch_rad=0.0).profile
    assert get_centre_range_m(profile.overhead_m) == pytest.approx(expected_m, rel=0.2)


def test_edge_is_found_although_the_mask_calls_both_levels_sidewalk():
    profile = observe_walk([BACKDROP, make_ground(0, 18, depth_m=1.0), make_ground(-3, 3.5)]).profile
    assert get_centre_range_m(profile.drop_m) == pytest.approx(3.5, rel=0.2)


def test_wall_with_its_foot_out_of_view_is_ranged_by_looming():
    wall = make_upright(2.6, 0, 4, SurfaceClass.STRUCTURE, half_width_m=5)
    profile = observe_walk([STREET[1], wall], pitch_rad=-0.02).profile
    assert profile.visible_from_m.min() > 3
    assert get_centre_range_m(profile.obstacle_m) == pytest.approx(2.6, rel=0.2)


@pytest.mark.parametrize("image_size", [(320, 240), (180, 320), (320, 48), (320, 20)])
def test_featureless_frames_of_any_shape_give_no_tracked_motion(image_size):
    image = np.full((*image_size[::-1], 3), 90, np.uint8)
    perception = WalkwayPerception(lambda image: np.zeros((16, 16), np.uint8), 1.6)
    results = [
        perception.process_frame(image, image[..., 0].copy(), Observation(t, image_size, FOCAL_PX, NO_DETECTIONS))
        for t in (0.0, 0.1, 0.2, 0.4)
    ]
    assert results[1] is None
    assert not any(result and result.ego_motion.is_tracked for result in results)
