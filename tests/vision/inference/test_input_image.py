import cv2
import numpy as np
import pytest

import wearable
from wearable.vision.inference.input_image import resize_for_detector


def add_heavy_noise(image):
    return (image / 3 + np.random.default_rng(0).normal(0, 12, image.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("shape", "expected_shape"),
    [((480, 640), (480, 640)), ((720, 1280), (352, 640)), ((1280, 720), (640, 352)), ((427, 640), (427, 640))],
)
def test_side_shrinks_only_when_just_above_a_multiple_of_the_stride(shape, expected_shape):
    assert resize_for_detector(np.zeros((*shape, 3), np.uint8), 640, "visible").shape[:2] == expected_shape


def test_only_a_noisy_visible_image_gets_the_smaller_input(street_image):
    noisy_image = add_heavy_noise(street_image)
    assert resize_for_detector(noisy_image, 640, "visible").shape[:2] == (384, 512)
    assert resize_for_detector(noisy_image, 640, "thermal").shape[:2] == (480, 640)
    assert resize_for_detector(cv2.blur(noisy_image, (5, 5)), 640, "visible").shape[:2] == (480, 640)


@pytest.mark.parametrize("is_noisy", [False, True])
def test_boxes_of_a_shrunk_input_are_in_source_pixels(street_image, is_noisy):
    detector = wearable.Detector()
    street_image = cv2.blur(street_image, (3, 3))
    full_detections = detector(street_image)
    expected_box = full_detections.boxes[full_detections.labels.index("person")] - (0, 60, 0, 60)
    wide_image = street_image[60:420]
    detections = detector(add_heavy_noise(wide_image) if is_noisy else wide_image)
    assert detections.boxes[detections.labels.index("person")] == pytest.approx(expected_box, abs=10)
