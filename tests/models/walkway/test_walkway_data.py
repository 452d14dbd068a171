import json

import cv2
import numpy as np
import PIL.Image
import pytest

from wearable.errors import UserError
from wearable_models.data.dataset import load_dataset
from wearable_models.walkway.batches import crop_randomly
from wearable_models.walkway.dataset import load_walkway_samples
from wearable_models.walkway.evaluation import IouAccumulator
from wearable_models.walkway.labels import ANY_CLASS, encode_class_set, parse_class_sets
from wearable_models.walkway.pseudo_labels import complete_labels

SIDEWALK, ROAD, STAIRS, POLE = (encode_class_set([name]) for name in ("sidewalk", "road", "stairs", "pole"))
BLANK_IMAGE = np.zeros((40, 60, 3), np.uint8)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        cv2.imwrite(str(path), content)


def write_polygon_dataset(directory, names, rows):
    """Use the layout of a Roboflow export."""
    write_file(directory / "train/images/a.jpg", BLANK_IMAGE)
    write_file(directory / "train/labels/a.txt", rows)
    write_file(directory / "data.yaml", f"train: ../train/images\nval: ../valid/images\nnames: {names}\nroboflow: {{}}")
    return directory


def read_labels(dataset, split="train"):
    return load_walkway_samples(dataset, split)[0].read_pair()[1]


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "I;16"])
def test_mask_gives_the_same_labels_in_every_png_mode(tmp_path, mode):
    mask = np.zeros((40, 60), np.uint8)
    mask[0, :3] = 3, 6, 255
    write_file(tmp_path / "images/train/a.jpg", BLANK_IMAGE)
    image = PIL.Image.fromarray(mask).convert(mode)
    if mode == "P":
        image.putpalette(np.random.default_rng(0).bytes(768))
    (tmp_path / "masks/train").mkdir(parents=True)
    image.save(tmp_path / "masks/train/a.png")
    assert read_labels(tmp_path)[0, :4].tolist() == [STAIRS, POLE, ANY_CLASS, SIDEWALK]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.full((40, 60), 10, np.uint8), "has the value 10"),
        (np.zeros((20, 30), np.uint8), "is 30x20, but its image is 60x40"),
        (np.full((40, 60, 3), (1, 2, 3), np.uint8), "does not hold class indices"),
        (None, "There is no mask"),
    ],
)
def test_bad_mask_is_refused(tmp_path, mask, message):
    write_file(tmp_path / "images/train/a.jpg", BLANK_IMAGE)
    (tmp_path / "masks").mkdir()
    if mask is not None:
        write_file(tmp_path / "masks/train/a.png", mask)
    with pytest.raises(UserError, match=message):
        read_labels(tmp_path)


def test_polygons_label_their_interior_and_rule_out_only_ground_classes_elsewhere(tmp_path):
    rows = "1 .2 .2 .3 .2 .3 .8 .2 .8\n0 0 0 .5 0 .5 1 0 1\n0 .9 .5 .1 .2\n"
    labels = read_labels(write_polygon_dataset(tmp_path, ["Stairs", "bollard"], rows))
    assert labels[20, [5, 15, 40, 54]].tolist() == [STAIRS, POLE, ANY_CLASS & ~STAIRS, ANY_CLASS]


def test_class_names_resolve_through_synonyms_and_alternatives():
    names = ["__background__", "crosswalk", "car", "sidewalk or road", "ignore", "pole"]
    expected = (ANY_CLASS, ROAD, encode_class_set(["road_user"]), SIDEWALK | ROAD, ANY_CLASS, POLE)
    assert parse_class_sets(names, "data.yaml") == expected


@pytest.mark.parametrize(
    ("names", "rows", "message"),
    [(["puddle"], "0 0 0 1 0 1 1", "'puddle' is not a walkway class"), (["stairs"], "0 .5 .5 .2 .2", "no polygon")],
)
def test_unusable_polygon_dataset_is_refused(tmp_path, names, rows, message):
    with pytest.raises(UserError, match=message):
        load_walkway_samples(write_polygon_dataset(tmp_path, names, rows), "train")


def test_teacher_narrows_labels_without_overriding_them_and_runs_once(tmp_path):
    samples = load_walkway_samples(write_polygon_dataset(tmp_path, ["stairs"], "0 0 0 .5 0 .5 1 0 1"), "train")
    logits = np.zeros((8, 8, 10), np.float32)
    logits[:4, :, :2] = 9, 8.5
    logits[4:, :, 3] = 9
    complete_labels(samples, lambda image: logits, tmp_path / "cache")
    (sample,) = complete_labels(samples, None, tmp_path / "cache")
    labels = sample.read_pair()[1]
    assert labels[[5, 5, 35], [5, 55, 55]].tolist() == [STAIRS, SIDEWALK | ROAD, ANY_CLASS & ~STAIRS]


@pytest.mark.parametrize("size", [(60, 40), (300, 900), (2000, 1000)])
def test_crop_keeps_image_and_labels_aligned(size):
    rng = np.random.default_rng(0)
    labels = cv2.resize(rng.integers(1, 3, (6, 6), np.uint16), size, interpolation=cv2.INTER_NEAREST)
    image = np.dstack([labels.astype(np.uint8) * 100] * 3)
    for _ in range(6):
        cropped_image, cropped_labels = crop_randomly(image, labels, (416, 320), rng)
        is_labelled = cropped_labels != ANY_CLASS
        assert is_labelled.mean() > 0.85
        assert np.mean(((cropped_image[..., 0] > 150) == (cropped_labels == 2))[is_labelled]) > 0.98


def test_iou_counts_an_ambiguous_pixel_only_against_impossible_classes():
    accumulator = IouAccumulator()
    labels = np.array([[SIDEWALK, SIDEWALK, ROAD, ANY_CLASS, SIDEWALK | ROAD, STAIRS | POLE]], np.uint16)
    accumulator.add_image(np.array([[0, 1, 1, 0, 0, 1]], np.uint8), labels)
    assert accumulator.compute_ious() == pytest.approx({"sidewalk": 50, "road": 100 / 3})


def test_ade20k_is_converted_by_subset_and_split(run_cli, tmp_path):
    root = tmp_path / "source/ADEChallengeData2016"
    scenes = {"training/ADE_train_1": 54, "training/ADE_train_2": 8, "training/ADE_train_3": 12}
    scenes |= {"validation/ADE_val_1": 7, "validation/ADE_val_2": 12}
    for name, class_id in scenes.items():
        class_ids = np.full((40, 60), class_id, np.uint8)
        class_ids[0, :3] = 0, 20, 44
        write_file(root / f"images/{name}.jpg", BLANK_IMAGE)
        write_file(root / f"annotations/{name}.png", class_ids)
    assert run_cli("data", "convert", "ade20k", tmp_path / "source", "--out", tmp_path / "ade").status == 0
    assert len(list((tmp_path / "ade").rglob("*.jpg"))) == 4
    expected = [ANY_CLASS, encode_class_set(["object"]), encode_class_set(["structure", "pole", "object"]), STAIRS]
    assert read_labels(tmp_path / "ade/stairs")[0, :4].tolist() == expected
    assert [read_labels(tmp_path / "ade/street", split)[9, 9] for split in ("val", "test")] == [SIDEWALK, ROAD]


def test_cityscapes_is_shrunk_and_its_blank_test_split_is_skipped(run_cli, tmp_path):
    label_ids = np.repeat(np.array([[1, 7, 8, 17]], np.uint8), 512, axis=1).repeat(8, axis=0)
    for split in ("train", "test"):
        write_file(tmp_path / f"in/leftImg8bit/{split}/ulm/{split}_leftImg8bit.png", np.dstack([label_ids] * 3))
        write_file(tmp_path / f"in/gtFine/{split}/ulm/{split}_gtFine_labelIds.png", label_ids)
    result = run_cli("data", "convert", "cityscapes", tmp_path / "in", "--out", tmp_path / "out")
    assert result.out.endswith(": 1 train images.\n")
    assert read_labels(tmp_path / "out")[0, ::256].tolist() == [ANY_CLASS, ROAD, SIDEWALK, POLE]
    run_cli("data", "convert", "ade20k", tmp_path / "in", "--out", tmp_path / "bad").assert_usage_error("annotations")
    assert not list(tmp_path.glob("bad*"))


@pytest.mark.parametrize("has_file_per_image", [False, True])
def test_bdd100k_is_split_by_time_of_day(run_cli, tmp_path, has_file_per_image):
    root = tmp_path / "bdd100k"
    labels = [
        {"category": "rider", "box2d": {"x1": 6, "y1": 4, "x2": 30, "y2": 20}},
        {"category": "lane", "poly2d": []},
    ]
    for split, times in {"train": {"a1": "night", "a2": "daytime"}, "val": {"b1": "night", "b2": "night"}}.items():
        records = [{"name": stem, "attributes": {"timeofday": time}} for stem, time in times.items()]
        for record in records:
            write_file(root / f"images/100k/{split}/{record['name']}.jpg", BLANK_IMAGE)
            if has_file_per_image:
                content = json.dumps(record | {"frames": [{"objects": labels}]})
                write_file(root / f"labels/100k/{split}/{record['name']}.json", content)
        if not has_file_per_image:
            content = json.dumps([record | {"name": f"{record['name']}.jpg", "labels": labels} for record in records])
            write_file(root / f"labels/det_20/det_{split}.json", content)
    assert run_cli("data", "convert", "bdd100k-night", root, "--out", tmp_path / "night").status == 0
    samples = [
        sample for split in ("train", "val", "test") for sample in load_dataset(tmp_path / "night", split).samples
    ]
    assert [sample.path.stem for sample in samples] == ["a1", "b2", "b1"]
    assert samples[0].labels == ("person",)
    assert samples[0].boxes[0] == pytest.approx([0.1, 0.1, 0.5, 0.5])
