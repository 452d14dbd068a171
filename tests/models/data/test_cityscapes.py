import json

import cv2
import numpy as np
import pytest

from wearable_models.data.dataset import load_dataset


def make_object(label, x1, y1, x2, y2, **fields):
    return {"label": label, "polygon": [[x1, y1], [x2 - 1, y1], [x2 - 1, y2 - 1], [x1, y2 - 1]], **fields}


@pytest.fixture
def label_path(tmp_path):
    for directory in ("leftImg8bit", "gtFine"):
        (tmp_path / "in" / directory / "train/ulm").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "in/leftImg8bit/train/ulm/a_leftImg8bit.png"), np.zeros((50, 100, 3), np.uint8))
    return tmp_path / "in/gtFine/train/ulm/a_gtFine_polygons.json"


def test_boxes_cover_only_the_visible_part_of_each_polygon(run_cli, tmp_path, label_path):
    objects = [
        make_object("person", 110, 20, 130, 60),  # wholly behind the car
        make_object("rider", 20, 10, 60, 90),
        make_object("wall", 0, 50, 80, 100),
        make_object("car", 100, 0, 220, 80),
        make_object("license plate", 100, 0, 120, 80),
        make_object("person", 0, 0, 200, 100, deleted=1),
    ]
    label_path.write_text(json.dumps({"imgWidth": 200, "imgHeight": 100, "objects": objects}))
    options = ["--out", tmp_path / "out", "--keep", "person", "--keep", "car"]
    assert run_cli("data", "convert", "cityscapes-boxes", tmp_path / "in", *options).status == 0
    (sample,) = load_dataset(tmp_path / "out", "train").samples
    assert sample.labels == ("car", "person")
    np.testing.assert_allclose(sample.boxes, [[0.5, 0, 1, 0.8], [0.1, 0.1, 0.3, 0.5]], atol=1e-4)


@pytest.mark.parametrize("content", ["", "[]", '{"imgWidth": 99999, "imgHeight": 99999, "objects": []}'])
def test_invalid_label_file_is_named(run_cli, tmp_path, label_path, content):
    label_path.write_text(content)
    result = run_cli("data", "convert", "cityscapes-boxes", tmp_path / "in", "--out", tmp_path / "out")
    result.assert_usage_error(label_path.name, "not a Cityscapes label file")
