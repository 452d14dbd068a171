import cv2
import numpy as np
import PIL.Image
import pytest

from wearable.errors import UserError
from wearable.io.images import read_image
from wearable.vision.walkway.segmenter import WalkwaySegmenter, compute_input_size, decode_mask
from wearable.walkway_messages import SurfaceClass


@pytest.fixture(scope="module")
def segmenter():
    return WalkwaySegmenter()


@pytest.mark.parametrize(
    ("image_size", "expected"),
    [((640, 480), (416, 320)), ((1920, 1080), (480, 288)), ((480, 640), (320, 416)), ((1, 5000), (32, 1280))],
)
def test_input_size_keeps_the_pixel_count_and_aspect_ratio(image_size, expected):
    assert compute_input_size(*image_size) == expected


def test_mask_has_stride_4_with_ground_below_the_horizon(segmenter, street_image):
    mask = segmenter.segment(street_image)
    assert (mask.shape, mask.dtype) == ((80, 104), np.uint8)
    assert np.mean(mask[60:] <= SurfaceClass.TERRAIN) > 0.9
    assert np.mean(mask[:25] <= SurfaceClass.TERRAIN) < 0.02


def test_bundled_model_is_int8_and_credits_its_data(segmenter):
    assert segmenter.info.precision == "int8"
    assert all(name in " ".join(segmenter.info.training_data) for name in ("ADE20K", "Cityscapes", "COCO"))


def test_bundled_model_marks_the_ground_of_real_streets(segmenter, shared_directory):
    dataset = shared_directory / "data/ade-walkway"
    accuracies = []
    for path in sorted((dataset / "images/test").iterdir())[:12]:
        expected = cv2.imread(str(dataset / "masks/test" / f"{path.stem}.png"), cv2.IMREAD_GRAYSCALE)
        mask = decode_mask(segmenter.compute_logits(read_image(path)), expected.shape[::-1])
        is_correct = (mask <= SurfaceClass.TERRAIN) == (expected <= SurfaceClass.TERRAIN)
        accuracies.append(is_correct[expected != 255].mean())
    assert np.mean(accuracies) > 0.9


def test_detector_is_refused():
    with pytest.raises(UserError, match="not 'walkway'"):
        WalkwaySegmenter("lowlight")


@pytest.mark.parametrize("height", [1, 4000])
def test_decoded_edge_falls_between_cells(height):
    logits = np.zeros((1, 2, len(SurfaceClass)), np.float32)
    logits[0, :, SurfaceClass.POLE] = 3, -1
    mask = decode_mask(logits, (800, height))
    assert mask.shape == (height, 800)
    assert np.count_nonzero(mask[0] == SurfaceClass.POLE) == pytest.approx(500, abs=2)


def test_detect_writes_a_mask_at_each_image_size(run_cli, segmenter, street_image, tmp_path):
    image = street_image[:333, :201]
    cv2.imwrite(str(tmp_path / "street.1.bmp"), image)
    for _ in range(2):
        assert run_cli("detect", tmp_path / "street.1.bmp", "--walkway-masks", tmp_path / "new/masks").status == 0
    with PIL.Image.open(tmp_path / "new/masks/street.1.png") as mask:
        assert mask.mode == "L"
        assert np.array_equal(mask, decode_mask(segmenter.compute_logits(image), (201, 333)))


def test_detect_runs_the_network_once_for_crosswalk_and_mask(run_cli, street_image, tmp_path, monkeypatch):
    for name, height in (("a.png", 64), ("b.png", 96)):
        cv2.imwrite(str(tmp_path / name), street_image[:height, :64])
    image_heights = []
    compute_logits = WalkwaySegmenter.compute_logits

    def record_call(segmenter, image):
        image_heights.append(len(image))
        return compute_logits(segmenter, image)

    monkeypatch.setattr(WalkwaySegmenter, "compute_logits", record_call)
    monkeypatch.setattr(
        "wearable.cli.detect.detect_crosswalk_in_photo", lambda _network, image, segment: segment(image)
    )
    assert run_cli("detect", tmp_path / "a.png", tmp_path / "b.png", "--walkway-masks", tmp_path / "masks").status == 0
    assert image_heights == [64, 96]


def test_detect_replaces_no_image_label_or_earlier_mask(run_cli, street_image, tmp_path):
    (tmp_path / "labels").mkdir()
    for name in ("a.png", "a.jpg", "labels/a.png"):
        cv2.imwrite(str(tmp_path / name), street_image[:64, :64])
    original = (tmp_path / "a.png").read_bytes()
    run_cli("detect", tmp_path / "a.png", "--walkway-masks", tmp_path).assert_usage_error("an input")
    run_cli("detect", tmp_path / "a.png", "--walkway-masks", tmp_path / "labels").assert_usage_error("not a mask")
    result = run_cli("detect", tmp_path / "a.png", tmp_path / "a.jpg", "--walkway-masks", tmp_path / "masks")
    result.assert_usage_error("would share the mask")
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "labels/a.png").read_bytes() == original
