import struct
import zlib

import cv2
import numpy as np
import onnx
import PIL.ExifTags
import PIL.Image
import pillow_heif
import pytest

import wearable
from wearable.vision.camera_kind import AMBIGUOUS_GREY_MESSAGE
from wearable.vision.inference.model_file import WEIGHTS_DIRECTORY

BUNDLED_MODEL_PATH = WEIGHTS_DIRECTORY / "lowlight.onnx"


@pytest.fixture
def image_path(tmp_path, street_image):
    cv2.imwrite(str(tmp_path / "plain.png"), street_image)
    return tmp_path / "plain.png"


def test_json_matches_the_python_interface(run_cli, image_path, street_image):
    detector = wearable.Detector()
    expected = detector(street_image)
    (record,) = run_cli("detect", image_path, "--json", "--conf", detector.conf).json_lines
    assert (record["file"], record["signal"]) == (str(image_path), "dont_walk")
    assert tuple(row["label"] for row in record["detections"]) == expected.labels
    assert np.array([row["box"] for row in record["detections"]]) == pytest.approx(expected.boxes, abs=0.06)


def test_default_lists_only_scores_that_start_a_track(run_cli, image_path):
    all_rows = run_cli("detect", image_path, "--json", "--conf", 0.02).json_lines[0]["detections"]
    default_rows = run_cli("detect", image_path, "--json").json_lines[0]["detections"]
    assert default_rows == [row for row in all_rows if row["score"] >= 0.4]
    assert 0 < len(default_rows) < len(all_rows)
    assert f": {len(default_rows)} found\n  person, score" in run_cli("detect", image_path).out
    assert "nothing recognised" in run_cli("detect", image_path, "--conf", 1).out


def test_every_format_and_pixel_layout_gives_the_same_box(run_cli, tmp_path, image_path, street_image):
    grey = cv2.cvtColor(street_image, cv2.COLOR_BGR2GRAY)
    pixels_by_name = {
        "grey.png": grey,
        "alpha.png": cv2.cvtColor(street_image, cv2.COLOR_BGR2BGRA),
        "grey16.png": grey.astype(np.uint16) * 257,
        "grey12.tif": grey.astype(np.uint16) * 16,
        "colour16.png": street_image.astype(np.uint16) * 257,
        "colour12.png": street_image.astype(np.uint16) * 16,
        "colour16.tif": street_image.astype(np.uint16) * 257,
    }
    for name, pixels in pixels_by_name.items():
        cv2.imwrite(str(tmp_path / name), pixels)
    rgb_image = PIL.Image.fromarray(street_image[..., ::-1])
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = 6
    rgb_image.rotate(90, expand=True).save(tmp_path / "rue éclairée 1.JPG", exif=exif, quality=95)
    rgb_image.convert("CMYK").save(tmp_path / "print.jpg", quality=95)
    pillow_heif.from_pillow(rgb_image).save(tmp_path / "IMG_1.HEIC", enc_params={"preset": "ultrafast"})
    result = run_cli("detect", tmp_path, "--json")
    assert result.status == 0
    assert result.err.splitlines() == [f"wearable: {tmp_path / 'grey.png'}: {AMBIGUOUS_GREY_MESSAGE}"]
    person_boxes = {
        record["file"]: [row["box"] for row in record["detections"] if row["label"] == "person"]
        for record in result.json_lines
    }
    assert set(person_boxes) == set(map(str, tmp_path.iterdir()))
    for name, boxes in person_boxes.items():
        assert boxes[:1] == [pytest.approx(person_boxes[str(image_path)][0], abs=8)], name


def test_skipped_files_are_named(run_cli, tmp_path, image_path):
    for name in ("IMG_2.DNG", "no-suffix", ".DS_Store", *(f"{index}.txt" for index in range(25))):
        (tmp_path / name).write_text("content")
    (tmp_path / "linked").symlink_to(tmp_path)
    result = run_cli("detect", tmp_path, "--json")
    assert (result.status, len(result.json_lines)) == (0, 1)
    assert all(name in result.err for name in ("IMG_2.DNG", "no-suffix", "linked", "0.txt", "5 more .txt files"))
    assert ".DS_Store" not in result.err


def make_oversized_png():
    def make_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = make_chunk(b"IHDR" + struct.pack(">IIBBBBB", 11000, 11000, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + make_chunk(b"IDAT")


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda _: b"", "not an image"),
        (lambda _: b"hello", "not an image"),
        (lambda data: data[:9000], "truncated"),
        (lambda _: make_oversized_png(), "100 megapixels"),
    ],
)
def test_unreadable_image_does_not_stop_the_batch(run_cli, tmp_path, image_path, corrupt, expected_message):
    (tmp_path / "bad.png").write_bytes(corrupt(image_path.read_bytes()))
    result = run_cli("detect", tmp_path, "--json")
    result.assert_usage_error("bad.png", expected_message)
    assert [record["file"] for record in result.json_lines] == [str(image_path)]


def test_missing_file_and_empty_directory_are_rejected(run_cli, tmp_path):
    run_cli("detect", tmp_path / "missing.jpg").assert_usage_error("missing.jpg")
    run_cli("detect", tmp_path).assert_usage_error("holds no images")


def test_missing_or_truncated_model_is_rejected(run_cli, tmp_path, image_path):
    model_path = tmp_path / "model.onnx"
    run_cli("detect", image_path, "--model", model_path).assert_usage_error(model_path, "lowlight")
    model_path.write_bytes(BUNDLED_MODEL_PATH.read_bytes()[:100_000])
    run_cli("detect", image_path, "--model", model_path).assert_usage_error("damaged")


@pytest.mark.parametrize(
    ("metadata", "expected_message"),
    [
        ({}, "not a wearable model"),
        ({"wearable": '{"format": 99}'}, "newer release"),
        ({"wearable": '{"format": 1, "classes": ["person"]}'}, "output"),
    ],
)
def test_model_with_invalid_metadata_is_rejected(run_cli, tmp_path, image_path, metadata, expected_message):
    model = onnx.load(BUNDLED_MODEL_PATH)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "model.onnx")
    run_cli("detect", image_path, "--model", tmp_path / "model.onnx").assert_usage_error(expected_message)


def test_model_with_corrupt_weights_is_rejected(run_cli, tmp_path, image_path):
    data = bytearray(BUNDLED_MODEL_PATH.read_bytes())
    initializers = onnx.load_from_string(bytes(data)).graph.initializer
    offset = data.index(max((tensor.raw_data for tensor in initializers), key=len))
    data[offset + 100 : offset + 4196] = bytes(4096)
    (tmp_path / "model.onnx").write_bytes(data)
    run_cli("detect", image_path, "--model", tmp_path / "model.onnx").assert_usage_error("damaged")


@pytest.mark.parametrize("option", [("--conf", "2"), ("--conf", "nan"), ("--threads", "0"), ("--colour",)])
def test_invalid_option_is_rejected(run_cli, image_path, option):
    run_cli("detect", image_path, *option).assert_usage_error(option[0])
