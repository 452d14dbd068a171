import cv2
import numpy as np
import PIL.Image
import pytest

import wearable
from wearable.vision.inference import yolo_decoder
from wearable.vision.inference.model_file import WEIGHTS_DIRECTORY


@pytest.fixture(scope="module")
def detector():
    return wearable.Detector("lowlight", threads=1)


def get_best_person_box(detections):
    return detections.boxes[detections.labels.index("person")]


def test_bundled_model_detects_person_ahead(detector, street_image):
    detections = detector(street_image)
    x1, y1, x2, y2 = get_best_person_box(detections)
    assert y2 - y1 == pytest.approx(170, rel=0.15)
    assert x1 < 300 < x2
    assert list(detections.scores) == sorted(detections.scores, reverse=True)


def test_bundled_model_is_int8_and_has_street_classes(detector):
    expected_classes = {
        "person",
        "bicycle",
        "motorcycle",
        "car",
        "bus",
        "truck",
        "dog",
        "bench",
        "fire hydrant",
        "traffic light",
    }
    assert set(detector.info.classes) >= expected_classes
    assert detector.info.precision == "int8"


@pytest.mark.parametrize("scale", [0.5, 1.3, 6])
def test_boxes_are_in_source_pixels(detector, street_image, scale):
    box = get_best_person_box(detector(cv2.resize(street_image, None, fx=scale, fy=scale)))
    assert box / scale == pytest.approx(get_best_person_box(detector(street_image)), abs=8)


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 5000, 3), (900, 2, 3), (48, 64), (48, 64, 1), (48, 64, 4)])
def test_black_images_of_unusual_shapes_give_no_detections(detector, shape):
    assert len(detector(np.zeros(shape, np.uint8))) == 0


@pytest.mark.parametrize(
    "invalid_input", [None, 42, np.zeros((9, 9, 3)), np.zeros((0, 0, 3), np.uint8), np.zeros(9, np.uint8)]
)
def test_non_image_input_is_rejected(detector, invalid_input):
    with pytest.raises(wearable.UserError, match="Expected"):
        detector(invalid_input)


def test_decoder_decodes_box_and_suppresses_duplicate():
    outputs = [
        np.full((1, 64 // stride, 64 // stride, channel_count), -20, np.float32)
        for stride in yolo_decoder.STRIDES
        for channel_count in (64, 2)
    ]
    for column, logit, side_bins in ((3, 2.0, (1, 2, 3, 4)), (4, 1.0, (2, 2, 2, 4))):
        outputs[0][0, 2, column, np.arange(4) * 16 + side_bins] = 20
        outputs[1][0, 2, column, 1] = logit
    detections = yolo_decoder.detect_objects(
        lambda _: outputs, np.zeros((128, 128, 3), np.uint8), np.zeros((64, 64, 3), np.uint8), ("a", "b"), 0.5, 0.6
    )
    assert detections.labels == ("b",)
    assert detections.scores == pytest.approx([1 / (1 + np.exp(-2))])
    assert detections.boxes[0] == pytest.approx([40, 8, 104, 104])


def test_unavailable_provider_is_rejected(run_cli, passerby_video, tmp_path, monkeypatch):
    (settings_path := tmp_path / "gpu.toml").write_text("[detector]\nprovider = 'CUDAExecutionProvider'")
    assert run_cli("run", "--source", passerby_video, "--config", settings_path).assert_usage_error(
        "no provider CUDA", "CPUExecutionProvider"
    )
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert run_cli("run", "--source", passerby_video, "--config", settings_path).assert_usage_error("could not start")


def test_paths_and_pil_images_give_the_arrays_result(street_image, tmp_path):
    cv2.imwrite(str(tmp_path / "street.png"), street_image)
    detector = wearable.Detector(imgsz=320)
    expected = detector(street_image)
    with PIL.Image.open(tmp_path / "street.png") as pil_image:
        for image in (tmp_path / "street.png", str(tmp_path / "street.png"), pil_image, pil_image.convert("RGBA")):
            assert np.array_equal(detector(image).boxes, expected.boxes)
    x1, y1, _, y2 = expected.boxes[0].round().astype(int)
    assert expected.plot()[(y1 + y2) // 2, x1].tolist() == [0, 255, 255] != street_image[(y1 + y2) // 2, x1].tolist()


def test_checkpoint_is_rejected_with_the_export_command():
    with pytest.raises(wearable.UserError, match="checkpoint, which must be exported"):
        wearable.Detector(WEIGHTS_DIRECTORY / "lowlight.safetensors")
