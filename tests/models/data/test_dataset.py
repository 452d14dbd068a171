from pathlib import Path

import numpy as np
import pytest
from builders import write_dataset
from hypothesis import given
from hypothesis import strategies as st

from wearable.errors import UserError
from wearable_models.data.dataset import load_dataset


def test_windows_line_endings_and_bom_are_accepted(dataset_yaml):
    expected = load_dataset(dataset_yaml, "train")
    dataset_yaml.write_bytes("train: images\\train\r\nnames:\r\n  0: Person\r\n".encode("utf-8-sig"))
    (dataset_yaml.parent / "labels/train/0.txt").write_bytes("0\t0.5 0.7  0.1 0.4 \r\n\r\n".encode("utf-8-sig"))
    actual = load_dataset(dataset_yaml, "train")
    assert actual.classes == expected.classes == ("person",)
    assert actual.samples[0].boxes == pytest.approx(np.array([[0.45, 0.5, 0.55, 0.9]]))


@pytest.mark.parametrize("name", ["Person.", "\uff50\uff45\uff52\uff53\uff4f\uff4e"])
def test_tilde_and_typed_class_names_are_normalized(dataset_yaml, monkeypatch, name):
    monkeypatch.setenv("HOME", str(dataset_yaml.parent.parent))
    dataset_yaml.write_text(f"path: ~/set\ntrain: images/train\nnames: [{name}]", encoding="utf-8")
    assert load_dataset(Path("~/set"), "train").count_boxes("person") == 6


@pytest.mark.parametrize(
    ("entry", "image_count"), [("../images/train", 6), ("list.txt", 2), ("[images/train, images/val]", 8)]
)
def test_split_entry_forms(dataset_yaml, entry, image_count):
    (dataset_yaml.parent / "list.txt").write_text("./images/train/1.png\n\nimages\\val\\0.png\n")
    dataset_yaml.write_text(f"train: {entry}\nnames: [person]")
    assert [sample.labels for sample in load_dataset(dataset_yaml, "train").samples] == [("person",)] * image_count


@pytest.mark.parametrize(
    ("file", "content", "expected_words"),
    [
        ("labels/train/2.txt", "0 .5 .5 .1 .1\n3 .5 .5 .1 .1", ("2.txt line 2", "class 3")),
        ("labels/train/2.txt", "0 80 60 16 48", ("2.txt line 1", "pixels")),
        ("labels/train/2.txt", "0 0,5 0,5 0,1 0,1", ("2.txt line 1", "five numbers")),
        ("labels/train/2.txt", None, ("2.txt", "no labels")),
        ("images/train/2.png", "not an image", ("2.png",)),
        ("data.yaml", "train: [", ("data.yaml", "YAML")),
        pytest.param("data.yaml", "train: " + "[" * 5000, ("data.yaml", "YAML"), id="deep-nesting"),
        ("data.yaml", "train: [[a]]\nnames: [person]", ("data.yaml", "nested")),
        ("data.yaml", "train: images/train\nnames: [[person]]", ("data.yaml", "names")),
        ("data.yaml", "train: images/train", ("data.yaml", "names")),
        ("data.yaml", "train: gone\nnames: [person]", ("data.yaml", "gone")),
    ],
)
def test_invalid_dataset_is_rejected_before_training(run_cli, dataset_yaml, tmp_path, file, content, expected_words):
    path = dataset_yaml.parent / file
    if content is None:
        path.unlink()
    else:
        path.write_text(content)
    assert run_cli("train", "--data", dataset_yaml, "--out", tmp_path / "run").assert_usage_error(*expected_words)
    assert not (tmp_path / "run").exists()


def test_rare_missing_label_file_is_reported_and_treated_as_background(run_cli, tmp_path):
    data = write_dataset(tmp_path / "set", [("train", 12)])
    (data.parent / "labels/train/7.txt").unlink()
    result = run_cli("data", "stats", data, "--out", tmp_path)
    assert result.status == 0 and "7.txt" in result.err and "11 boxes" in result.out


def test_any_label_file_is_parsed_or_rejected(dataset_yaml):
    @given(st.text("0123456789.- \n\tena", max_size=40) | st.lists(st.floats(), min_size=4, max_size=4))
    def check_label_file(content):
        text = content if isinstance(content, str) else " ".join(map(str, [0, *content]))
        (dataset_yaml.parent / "labels/val/0.txt").write_text(text)
        try:
            boxes = load_dataset(dataset_yaml, "val").samples[0].boxes
        except UserError as error:
            assert "0.txt line" in str(error)
        else:
            assert ((boxes >= 0) & (boxes <= 1)).all()

    check_label_file()


def test_polygon_rows_give_their_bounding_boxes(dataset_yaml):
    (dataset_yaml.parent / "labels/train/0.txt").write_text("0 .2 .1 .6 .3 .4 1.004\n0 .5 .5 .2 .2")
    boxes = load_dataset(dataset_yaml, "train").samples[0].boxes
    assert boxes == pytest.approx(np.array([[0.2, 0.1, 0.6, 1], [0.4, 0.4, 0.6, 0.6]]))


def test_absent_test_split_and_foreign_root_are_accepted(run_cli, dataset_yaml, tmp_path):
    dataset_yaml.write_text(f"path: /content/drive/set\ntest: ../test/images\n{dataset_yaml.read_text()}")
    for command in (("stats", dataset_yaml), ("convert", "yolo", dataset_yaml)):
        result = run_cli("data", *command, "--out", tmp_path / command[0])
        assert (result.status, result.err) == (0, "")
    run_cli("eval", "--data", dataset_yaml, "--split", "test").assert_usage_error("does not exist")


def test_class_info_merges_aliases(dataset_yaml):
    (dataset_yaml.parent / "labels/train/0.txt").write_text("0 .5 .5 .2 .2\n1 .5 .5 .2 .2\n2 .5 .5 .2 .2")
    dataset_yaml.write_text(
        "train: images/train\nnames: [D40, Pothole, pedestrian]\nclass_info:\n  Pothole: {aliases: [D40], width_m: 1}"
    )
    dataset = load_dataset(dataset_yaml, "train")
    assert (dataset.classes, dataset.samples[0].labels) == (("pothole", "person"), ("pothole", "pothole", "person"))
    assert (dataset.definitions[0].group, dataset.definitions[0].width_m) == ("ground", 1)


@pytest.mark.parametrize(
    ("class_info", "expected_words"),
    [
        ("[rack]", "must map"),
        ("{rock: {group: ground}}", "none of 'names'"),
        ("{rack: {group: furniture}}", "two_wheeler"),
        ("{rack: {height: 1}}", "height_m"),
        ("{rack: {height_m: 120}}", "metres"),
        ("{rack: {spoken_name: walk on}}", "pedestrian signal"),
        ("{person: {height_m: 1}}", "only: aliases"),
    ],
)
def test_invalid_class_info_is_rejected(dataset_yaml, class_info, expected_words):
    dataset_yaml.write_text(f"train: images/train\nnames: [rack, person]\nclass_info: {class_info}")
    with pytest.raises(UserError, match=expected_words):
        load_dataset(dataset_yaml, "train")
