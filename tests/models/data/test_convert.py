import json

import numpy as np
import PIL.Image
import pytest

from wearable_models.data.dataset import SPLITS, load_dataset

XML_TEMPLATE = """<annotation><size><width>200</width><height>100</height></size>
<object><name>{}</name><part><name>head</name></part><bndbox>{}</bndbox></object></annotation>"""
CORNERS = "<xmin>20</xmin><ymin>10</ymin><xmax>60</xmax><ymax>90</ymax>"
PERSON_XML, CAR_XML = (XML_TEMPLATE.format(name, CORNERS) for name in ("person", "car"))


def make_coco_json(name):
    box = {"image_id": 1, "category_id": 7, "bbox": [20, 10, 40, 80]}
    return json.dumps(
        {
            "images": [{"id": index, "file_name": f"{index}.jpg", "width": 200, "height": 100} for index in (1, 2)],
            "annotations": [box, box | {"iscrowd": 1}, box | {"image_id": 2, "category_id": 8}],
            "categories": [{"id": 7, "name": name}, {"id": 8, "name": "Cyclist"}],
        }
    )


# Each has one pedestrian with the same box in each listed split, among objects that must be dropped.
LAYOUTS = {
    ("kitti", "train"): {
        "training/image_2/0.png": None,
        "training/image_2/1.png": None,
        "training/label_2/0.txt": "Pedestrian 0 0 -0.2 20 10 60 90 1.8 0.5 1 1 1 8 0\r\nCyclist 0 0 0 1 1 9 9",
        "training/label_2/1.txt": "DontCare -1 -1 -10 5 5 9 9 -1 -1 -1 -1000 -1000 -1000 -10",
    },
    ("kaist", "train test"): {
        **{
            f"images/set0{set_index}/V000/{kind}/I0000{index}.jpg": None
            for set_index in (0, 6)
            for kind in ("visible", "lwir")
            for index in (0, 1)
        },
        **{
            f"annotations/set00/V000/I0000{index}.txt": "% bbGt version=3\nperson 20 10 40 80 0 0\npeople 1 1 9 9 0"
            for index in (0, 1)
        },
        "annotations-xml/set06/V000/I00000.xml": XML_TEMPLATE.format("person", "<x>20</x><y>10</y><w>40</w><h>80</h>"),
    },
    ("llvip", "train test"): {
        **{f"{kind}/{name}.jpg": None for kind in ("visible", "infrared") for name in ("train/1", "test/2")},
        "Annotations/1.xml": PERSON_XML,
        "Annotations/2.xml": PERSON_XML,
    },
    ("tju", "train val"): {
        **{f"dhd_traffic/images/{split}/{index}.jpg": None for split in ("train", "val") for index in (1, 2)},
        **{
            f"dhd_traffic/annotations/dhd_traffic_{split}.json": make_coco_json("Pedestrian")
            for split in ("train", "val")
        },
    },
    ("voc", "val"): {
        **{f"VOC2007/{name}": None for name in ("JPEGImages/1.jpg", "JPEGImages/2.jpg", "SegmentationClass/1.png")},
        "VOC2007/Annotations/1.xml": "\ufeff" + PERSON_XML,
        "VOC2007/Annotations/2.xml": CAR_XML,
        "VOC2007/ImageSets/Main/val.txt": "1\n2\n",
    },
    ("voc", "train"): {"rue é.jpg": None, "rue é.xml": PERSON_XML},
    ("coco", "val"): {
        "val2017/1.jpg": None,
        "val2017/2.jpg": None,
        "annotations/instances_val2017.json": make_coco_json("person"),
        "annotations/captions_val2017.json": "{}",
    },
    ("yolo", "train"): {
        "data.yaml": "train: images\nnames: [car, person]",
        "images/1.jpg": None,
        "labels/1.txt": "1 0.2 0.5 0.2 0.8\n0 0.5 0.5 0.1 0.1",
    },
}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            PIL.Image.new("RGB", (200, 100)).save(directory / name)
        else:
            (directory / name).write_bytes(content.encode())
    return directory


@pytest.mark.parametrize(("kind", "splits"), LAYOUTS)
def test_each_source_format_is_converted(run_cli, tmp_path, kind, splits):
    result = run_cli(
        "data", "convert", kind, write_files(tmp_path / "in", LAYOUTS[kind, splits]), "--out", tmp_path / "out"
    )
    assert (result.status, result.err) == (0, "")
    for split in SPLITS:
        samples = load_dataset(tmp_path / "out", split, required=False).samples
        expected = [pytest.approx(np.array([[0.1, 0.1, 0.3, 0.9]]))] if split in splits else []
        assert [image.boxes for image in samples] == expected


@pytest.mark.parametrize(
    ("kind", "files", "expected_words"),
    [
        ("kitti", {"a.png": None}, "label_2"),
        ("kitti", {"image_2/0.png": None, "label_2/0.txt": "\nPedestrian 0 0"}, "0.txt line 2"),
        ("voc", {"a.jpg": None, "a.xml": PERSON_XML, "b.jpg": None, "b.xml": "<annotation>"}, "b.xml"),
        ("voc", {"a.jpg": None, "b.xml": PERSON_XML}, "no image"),
        ("voc", {"a.jpg": None, "a.xml": CAR_XML}, "it has: car"),
        ("voc", {"a.jpg": None, "a.xml": PERSON_XML.replace("200", "50")}, "rotation"),
        ("coco", {"1.jpg": None, "a.json": make_coco_json("person")}, "2.jpg"),
        ("coco", {"1.jpg": None, "a.json": "[]"}, "a.json"),
    ],
)
def test_invalid_source_leaves_no_output(run_cli, tmp_path, kind, files, expected_words):
    assert run_cli(
        "data", "convert", kind, write_files(tmp_path / "in", files), "--out", tmp_path / "out"
    ).assert_usage_error(expected_words)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_existing_dataset_is_not_replaced(run_cli, dataset_yaml):
    assert run_cli("data", "convert", "yolo", dataset_yaml, "--out", dataset_yaml.parent).assert_usage_error(
        "already exists"
    )


def test_stats_reports_size_and_density_histograms(run_cli, dataset_yaml, tmp_path):
    (dataset_yaml.parent / "labels/train/0.txt").write_text("0 .5 .5 1 1\n" * 5 + "0 .5 .5 .3 .5\n")
    stdout = run_cli("data", "stats", dataset_yaml, "--out", tmp_path).out
    assert "6 images of 160x120, 11 boxes, 1.83 per image" in stdout
    assert "small: 5 (45%), medium: 1 (9%), large: 5 (45%)" in stdout
    assert "0 to 5: 5 (83%), 6 to 10: 1 (17%), 11 or more: 0 (0%)" in stdout
    assert (tmp_path / "stats.png").stat().st_size


@pytest.mark.parametrize(
    ("keep", "expected_labels"),
    [("Stairs", ("stairs",)), ("stairs=Steps up", ("steps up",)), ("all", ("stairs",))],
)
def test_kept_class_keeps_its_name_and_the_source_splits(run_cli, tmp_path, keep, expected_labels):
    files = {f"{split}/a.jpg": None for split in ("train", "valid", "test")}
    files |= {name.replace(".jpg", ".xml"): XML_TEMPLATE.format("Stairs", CORNERS) for name in files}
    source = write_files(tmp_path / "in", files | {"train/b.jpg": None, "train/b.xml": "<annotation/>"})
    assert run_cli("data", "convert", "voc", source, "--keep", keep, "--out", tmp_path / "out").status == 0
    labels = [[sample.labels for sample in load_dataset(tmp_path / "out", split).samples] for split in SPLITS]
    assert labels == [[expected_labels, ()], [expected_labels], [expected_labels]]
    result = run_cli("data", "convert", "voc", source, "--keep", keep, "--keep", "ramp", "--out", tmp_path / "other")
    result.assert_usage_error("no box of ramp")
