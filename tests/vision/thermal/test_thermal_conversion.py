import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from thermal_builders import (
    compute_correlation,
    make_raw_counts,
    make_stacked_image,
    make_stacked_words,
    make_thermal_scene,
)

import wearable
from wearable.io.images import convert_to_bgr, list_images, read_image_or_counts
from wearable.vision import camera_motion
from wearable.vision.camera_kind import infer_camera_kind
from wearable.vision.quality import blank
from wearable.vision.thermal import palettes
from wearable.vision.thermal.conversion import ThermalConverter, thermal_picture

THERMAL_SCENE = make_thermal_scene()
PERSON_AREA = np.s_[115:175, 153:167]
WALL_AREA = np.s_[115:175, 180:240]


def measure_contrast(image):
    return image[PERSON_AREA].mean() - image[WALL_AREA].mean()


def compress_jpeg(image):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], cv2.IMREAD_COLOR)


@pytest.mark.parametrize("grey", [THERMAL_SCENE, 255 - THERMAL_SCENE, THERMAL_SCENE // 8])
def test_8_bit_grey_is_unchanged(grey):
    assert (thermal_picture(grey) == grey[..., None]).all()
    image = convert_to_bgr(grey)
    assert thermal_picture(image) is image


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", make_raw_counts(THERMAL_SCENE)),
        ("a.tif", make_raw_counts(THERMAL_SCENE) - 22_000),
        ("three.png", np.dstack([make_raw_counts(THERMAL_SCENE)] * 3)),
        ("celsius.tif", (make_raw_counts(THERMAL_SCENE) / 100 - 300).astype(np.float32)),
        ("kelvin.tif", (make_raw_counts(THERMAL_SCENE) / 100).astype(np.float32)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_and_arrays_of_counts_give_same_image(tmp_path, name, pixels):
    cv2.imwrite(str(tmp_path / name), pixels)
    image = thermal_picture(tmp_path / name)
    assert (image == thermal_picture(pixels)).all()
    assert cv2.absdiff(image, thermal_picture(make_raw_counts(THERMAL_SCENE))).max() <= 1
    assert measure_contrast(image) > 90


@pytest.mark.parametrize(
    ("area", "value"),
    [(np.s_[180:, :120], 60_000), (np.s_[:8, :8], 65_535), (np.s_[:105], 23_000), (np.s_[::9, ::11], 0)],
    ids=["a fire", "a lamp", "sky", "dead pixels"],
)
def test_outliers_do_not_reduce_contrast(area, value):
    corrupted_counts = make_raw_counts(THERMAL_SCENE)
    corrupted_counts[area] = value
    clean = thermal_picture(make_raw_counts(THERMAL_SCENE))
    image = thermal_picture(corrupted_counts)
    assert measure_contrast(image) == pytest.approx(measure_contrast(clean), rel=0.15)
    assert compute_correlation(image[WALL_AREA], clean[WALL_AREA]) > 0.98


def test_gain_smooths_small_shift_and_resets_on_large_shift():
    converter = ThermalConverter()
    frames = [make_raw_counts(THERMAL_SCENE, index) + np.uint16(150 if index >= 5 else 0) for index in range(50)]
    wall_levels = [converter(frame, index / 9)[WALL_AREA].mean() for index, frame in enumerate(frames)]
    assert np.abs(np.diff(wall_levels[5:])).max() < 6 < wall_levels[5] - wall_levels[4]
    assert wall_levels[-1] == pytest.approx(wall_levels[0], abs=2)
    assert converter(make_raw_counts(THERMAL_SCENE) + np.uint16(9000), 5.6)[WALL_AREA].mean() == pytest.approx(
        wall_levels[0], abs=2
    )


@pytest.mark.parametrize("order", [1, -1])
def test_telemetry_rows_are_excluded_and_do_not_hide_freeze(order):
    converter = ThermalConverter()
    scene = make_raw_counts(make_thermal_scene((160, 120)))
    converter(scene[::-1] + np.uint16(99))
    first, second = (
        converter(np.vstack([scene, np.full((2, 160), frame_number, np.uint16)][::order]), frame_number)
        for frame_number in (1, 2)
    )
    assert first.shape == (122, 160, 3) and first.min() > 0
    assert (first == second).all()


def test_capped_lens_is_blank_and_street_is_not():
    x, y = np.meshgrid(np.linspace(-1, 1, 160), np.linspace(-1, 1, 120))
    assert blank.is_thermal_lens_covered(
        camera_motion.make_thumbnail(thermal_picture(make_raw_counts(6 * (x * x + y * y) + 3 * x)))
    )
    assert not blank.is_thermal_lens_covered(camera_motion.make_thumbnail(convert_to_bgr(THERMAL_SCENE // 6)))
    assert blank.is_sensor_noise(convert_to_bgr(np.random.default_rng(0).integers(0, 255, (120, 160), np.uint8)))


@pytest.mark.parametrize("name", palettes.PALETTE_NAMES)
def test_compressed_false_colour_is_inverted(name):
    image = compress_jpeg(
        cv2.putText(palettes.get_palette_colours(name)[THERMAL_SCENE], "21.5C", (4, 14), 0, 0.4, (255, 255, 255))
    )
    assert abs(compute_correlation(thermal_picture(image)[20:, :, 0], THERMAL_SCENE[20:])) > 0.96


def test_unknown_palette_is_inverted_with_nearest_palette():
    stops = np.array([(90, 0, 20), (230, 60, 0), (200, 210, 30), (40, 200, 90), (0, 200, 255), (30, 30, 220)])
    colours = np.column_stack([np.interp(np.arange(256), np.linspace(0, 255, 6), channel) for channel in stops.T])
    assert (
        abs(
            compute_correlation(
                thermal_picture(compress_jpeg(colours.astype(np.uint8)[THERMAL_SCENE]))[..., 0], THERMAL_SCENE
            )
        )
        > 0.95
    )


@pytest.mark.parametrize(
    "pixels",
    [
        make_stacked_words(THERMAL_SCENE),
        compress_jpeg(make_stacked_image(THERMAL_SCENE)),
        cv2.resize(make_stacked_image(THERMAL_SCENE), None, fx=2, fy=2),
        convert_to_bgr(make_stacked_words(THERMAL_SCENE).astype(np.uint8)),
    ],
    ids=["words", "compressed", "enlarged", "luma only"],
)
def test_stacked_frame_is_thermal_and_is_cropped_to_one_half(pixels):
    assert infer_camera_kind(pixels) == "thermal"
    image = thermal_picture(pixels)
    assert image.shape == (len(pixels) // 2, pixels.shape[1], 3)
    assert compute_correlation(cv2.resize(image[..., 0], (320, 240)), THERMAL_SCENE) > 0.9


def test_portrait_grey_image_is_not_cropped():
    assert thermal_picture(make_thermal_scene((256, 384))).shape == (384, 256, 3)


def test_camera_modality_is_inferred(street_image):
    assert (
        infer_camera_kind(compress_jpeg(palettes.get_palette_colours("jet")[THERMAL_SCENE]))
        == infer_camera_kind(make_raw_counts(THERMAL_SCENE))
        == "thermal"
    )
    assert infer_camera_kind(street_image) == "visible"
    assert infer_camera_kind(convert_to_bgr(THERMAL_SCENE)) is None
    assert infer_camera_kind(street_image[..., 1] * np.uint16(16)) is None
    assert infer_camera_kind((street_image[..., 1:2] * (0.1, 0.6, 1.5)).clip(0, 255).astype(np.uint8)) != "thermal"


@given(
    st.sampled_from(["u1", "u2", "i2", "f4"]).flatmap(lambda dtype: arrays(dtype, st.tuples(*[st.integers(1, 9)] * 2)))
)
def test_any_grey_array_converts_to_bgr_of_same_size(pixels):
    image = thermal_picture(pixels)
    assert (image.shape, image.dtype) == ((*pixels.shape, 3), np.uint8)


@pytest.mark.parametrize(
    "invalid_input", [None, np.zeros((0, 4), np.uint16), np.zeros(9, np.uint16), np.zeros((4, 4), bool)]
)
def test_non_image_input_is_rejected(invalid_input):
    with pytest.raises(wearable.UserError, match="Expected"):
        thermal_picture(invalid_input)


def test_real_raw_frames_have_stable_brightness_and_contrast(shared_directory):
    converter = ThermalConverter()
    paths = list_images(shared_directory / "data/thermal-raw16")
    images = [converter(read_image_or_counts(path), index / 30) for index, path in enumerate(paths)]
    assert min(image.std() for image in images) > 30
    assert np.ptp([image.mean() for image in images]) < 1
