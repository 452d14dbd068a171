import random

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import pillow_heif
import pytest

from wearable.errors import UserError
from wearable.io.images import list_images, read_image, read_image_size

pillow_heif.register_heif_opener()


@pytest.fixture(scope="module")
def small_image(street_image):
    return cv2.resize(street_image, (160, 120), interpolation=cv2.INTER_AREA)


def compute_mean_error(image, expected):
    return np.abs(image.astype(int) - expected).mean()


@pytest.mark.parametrize("suffix", [".HEIC", ".avif", ".jfif"])
def test_portrait_phone_photo_is_read_upright(small_image, tmp_path, suffix):
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = 6  # rotate 90 degrees clockwise for display
    stored_image = PIL.Image.fromarray(small_image[..., ::-1]).rotate(90, expand=True)
    stored_image.save(path := tmp_path / f"photo{suffix}", exif=exif.tobytes(), quality=95)
    assert list_images(tmp_path) == [path]
    assert read_image_size(path) == (160, 120)
    assert compute_mean_error(read_image(path), small_image) < 4


@pytest.mark.parametrize("mode", ["BGR;16", "L;16"])
def test_10_bit_heic_keeps_its_brightness(small_image, tmp_path, mode):
    pixels = small_image if mode == "BGR;16" else cv2.cvtColor(small_image, cv2.COLOR_BGR2GRAY)
    heif_file = pillow_heif.from_bytes(mode, (160, 120), (pixels.astype(np.uint16) * 257).tobytes())
    heif_file.save(tmp_path / "photo.heic", quality=95)
    assert compute_mean_error(read_image(tmp_path / "photo.heic"), np.atleast_3d(pixels)) < 4


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
@pytest.mark.parametrize("kept_fraction", [0.05, 0.7])
def test_truncated_phone_photo_is_rejected(small_image, tmp_path, suffix, kept_fraction):
    PIL.Image.fromarray(small_image).save(path := tmp_path / f"photo{suffix}", quality=95)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(UserError, match="photo"):
        read_image(path)


@pytest.mark.parametrize(
    "stems",
    [
        ["2", "10", "100"],
        ["frame1", "Frame2", "frame3", "FRAME10"],
        ["0.0", "0.05", "0.1", "0.125", "0.5", "1.0", "9.95", "10.0"],
        ["t_0.050s", "t_0.100s", "t_0.950s", "t_1.000s"],
        ["1700000000.999999999", "1700000001", "1700000001.000000001", "1700000001.03"],
        ["frame.8", "frame.9", "frame.10", "frame.11"],
        ["clip1.8", "clip1.9", "clip1.10", "clip1.11", "clip2.1"],
        ["2027-01-08 23.59.59.95", "2027-01-09 00.00.00.05", "2027-01-09 00.00.00.1"],
    ],
    ids=lambda stems: stems[-1],
)
def test_frames_are_listed_in_capture_order(tmp_path, stems):
    for stem in random.Random(0).sample(stems, len(stems)):
        (tmp_path / f"{stem}.png").touch()
    assert [path.stem for path in list_images(tmp_path)] == stems


def test_hidden_files_and_directories_are_ignored(tmp_path):
    for name in ("a.png", "._a.png", ".thumbnails/a.png", "day.png/b.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_images(tmp_path) == [tmp_path / "a.png"]
    assert list_images(tmp_path, recursive=True) == [tmp_path / "a.png", tmp_path / "day.png/b.png"]
