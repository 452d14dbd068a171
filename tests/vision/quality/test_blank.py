import cv2
import numpy as np
import pytest

from wearable.vision.camera_motion import make_thumbnail
from wearable.vision.quality.blank import is_dark_or_covered


def make_glow_image(peak_level):
    y, x = np.ogrid[-1:1:480j, -1:1:640j]
    glow = peak_level * np.exp(-0.4 * ((x - 0.2) ** 2 + y**2))[..., None]
    return (glow + np.random.default_rng(0).integers(0, 20, (480, 640, 3))).astype(np.uint8)


@pytest.mark.parametrize("peak_level", [0, 20, 200])
def test_glow_through_finger_is_covered(peak_level):
    assert is_dark_or_covered(make_thumbnail(make_glow_image(peak_level)))


@pytest.mark.parametrize("peak_level", [0, 20])
def test_single_lamp_in_darkness_is_not_covered(peak_level):
    image = cv2.circle(make_glow_image(peak_level), (90, 70), 5, (255, 255, 255), -1)
    assert not is_dark_or_covered(make_thumbnail(image))


def test_real_night_streets_at_quarter_brightness_are_not_blank(shared_directory):
    images = [cv2.imread(str(path)) for path in (shared_directory / "data/msrs-night/images/val").iterdir()]
    assert images
    assert not any(is_dark_or_covered(make_thumbnail(image // 4)) for image in images)
