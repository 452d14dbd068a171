from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from wearable.config import CameraSettings
from wearable.demo.scene import FOCAL_PX
from wearable.geometry.rotations import make_rotation_matrix
from wearable.messages import Detections, Frame
from wearable.vision.pipeline import PerceptionPipeline, iterate_frame_windows

INTERIOR = np.s_[40:-40, 40:-40]


class EmptyDetector:
    info = SimpleNamespace(input_size=640, camera="visible")

    def __call__(self, image):
        return Detections(np.empty((0, 4)), np.empty(0), ())


def run_pipeline(images, **settings):
    """Return the last frame's observation and image."""
    pipeline = PerceptionPipeline(EmptyDetector(), CameraSettings(**settings))
    return [
        pipeline(window)
        for window in iterate_frame_windows(Frame(index / 15, image) for index, image in enumerate(images))
    ][-1]


@pytest.fixture(scope="module")
def texture():
    blocks = np.random.default_rng(0).integers(20, 120, (30, 40, 3), np.uint8)
    return cv2.GaussianBlur(cv2.resize(blocks, (640, 480), interpolation=cv2.INTER_NEAREST), (0, 0), 1)


def rotate_view(image, yaw, pitch=0.0, roll=0.0):
    camera_matrix = np.array([[FOCAL_PX, 0, 319.5], [0, FOCAL_PX, 239.5], [0, 0, 1]])
    return cv2.warpPerspective(
        image,
        camera_matrix @ make_rotation_matrix(yaw, pitch, roll).T @ np.linalg.inv(camera_matrix),
        (640, 480),
        borderMode=cv2.BORDER_REFLECT,
    )


def add_noise(images):
    rng = np.random.default_rng(1)
    return [(image + rng.normal(0, 10, image.shape)).clip(0, 255).astype(np.uint8) for image in images]


def compute_rms_error(image, expected):
    return np.sqrt(np.mean((image.astype(float) - expected) ** 2))


@pytest.mark.parametrize("rotation_rad", [(0, 0.03, 0), (0.02, -0.01, 0), (0, 0, 0.02)])
def test_camera_rotation_is_estimated(texture, rotation_rad):
    up, right, clockwise = rotation_rad
    observation, _ = run_pipeline([texture, rotate_view(texture, right, up, clockwise)])
    assert observation.rotation_rad == pytest.approx(rotation_rad, abs=0.001)


def test_average_method_returns_mean_of_three_frames():
    _, image = run_pipeline([np.full((480, 640, 3), value, np.uint8) for value in (0, 10, 250, 40)], denoise="average")
    assert (image == 100).all()


def test_aligned_denoising_beats_averaging_during_rotation(texture):
    clean = [rotate_view(texture, 0.015 * index) for index in range(3)]
    frames = add_noise(clean)
    assert compute_rms_error(run_pipeline(frames)[1][INTERIOR], clean[2][INTERIOR]) < 6.2
    assert compute_rms_error(run_pipeline(frames, denoise="average")[1][INTERIOR], clean[1][INTERIOR]) > 10
    assert (run_pipeline(frames, denoise="off")[1] == frames[2]).all()


def test_moving_object_causes_no_ghosting(texture):
    clean = [cv2.rectangle(texture.copy(), (200 + 60 * index, 150, 40, 160), (200, 200, 200), -1) for index in range(3)]
    _, image = run_pipeline(add_noise(clean))
    for left in (200, 260, 320):
        area = np.s_[150:310, left : left + 40]
        assert image[area].mean() == pytest.approx(clean[2][area].mean(), abs=2)


def test_moving_object_is_denoised(texture):
    clean = [texture.copy() for _ in range(5)]
    for index, image in enumerate(clean):
        image[120:360, 200 + 5 * index : 320 + 5 * index] = texture[:240, :120] + 60
    area = np.s_[140:340, 240:320]
    assert compute_rms_error(run_pipeline(add_noise(clean))[1][area], clean[-1][area]) < 6.5


def test_scene_cut_resets_denoiser(texture):
    after = texture[::-1, ::-1] + 40
    assert compute_rms_error(run_pipeline(add_noise([texture, texture, after]))[1], after) < 10.5


@pytest.mark.parametrize("size", [(640, 1), (640, 40), (640, 127), (640, 128), (129, 640), (640, 131), (427, 640)])
def test_denoiser_accepts_any_image_shape(texture, size):
    assert run_pipeline(add_noise([cv2.resize(texture, size)] * 3))[1].shape == (*size[::-1], 3)


def test_clean_image_is_not_denoised(texture):
    frames = [rotate_view(texture, 0.01 * index) for index in range(3)]
    assert (run_pipeline(frames)[1] == frames[2]).all()


def test_blank_and_repeated_frames_are_flagged_but_dark_street_is_not(street_image):
    assert run_pipeline(add_noise([np.full_like(street_image, 12)]))[0].is_blank
    assert run_pipeline([street_image, street_image])[0].is_repeated
    dark_observation, _ = run_pipeline(add_noise([street_image // 4] * 2))
    assert not (dark_observation.is_blank or dark_observation.is_repeated)


def test_frame_size_may_change(texture):
    observation, image = run_pipeline(add_noise([texture, texture, texture[:200]]))
    assert observation.image_size == (640, 200) == image.shape[1::-1]
    assert observation.rotation_rad is None


def test_field_of_view_sets_focal_length(texture):
    assert run_pipeline([texture], hfov_deg=90)[0].focal_px == pytest.approx(320)
    assert run_pipeline([cv2.rotate(texture, cv2.ROTATE_90_CLOCKWISE)])[0].focal_px == pytest.approx(FOCAL_PX)
