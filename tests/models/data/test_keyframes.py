import cv2
import numpy as np
import pytest
from builders import write_video

from wearable.messages import Frame
from wearable_models.data.dataset import load_dataset
from wearable_models.data.keyframes import select_sharpest_frames


def get_frame_indices(dataset_path, split):
    return [int(sample.path.stem[-6:]) for sample in load_dataset(dataset_path, split, required=False).samples]


@pytest.fixture
def empty_video(tmp_path):
    """36 seconds at one frame per second, with nobody in view."""
    frames = [Frame(index, np.full((64, 64, 3), 90, np.uint8)) for index in range(36)]
    return write_video(tmp_path / "wall.mp4", frames)


def test_sharpest_frame_within_seven_of_each_sampling_time_is_selected(street_image):
    blurred = cv2.blur(street_image, (15, 15))
    frames = [Frame(index / 30, street_image if index in {3, 82, 97, 173} else blurred) for index in range(182)]
    keyframes = list(select_sharpest_frames(frames, 3.0))
    assert [keyframe.frame_index for keyframe in keyframes] == [3, 97, 173]
    assert all(frame is frames[index] and len(neighbours) == 2 for index, frame, neighbours in keyframes)


def test_dataset_is_prelabelled_and_opens_in_labelimg(street_dataset_yaml):
    assert all(load_dataset(street_dataset_yaml, split).count_boxes("person") for split in ("train", "val"))
    assert (street_dataset_yaml.parent / "labels/train/classes.txt").read_text() == "person\n"


def test_default_split_keeps_empty_frames_and_separates_train_from_val(run_cli, empty_video, tmp_path):
    result = run_cli("data", "keyframes", empty_video, "--out", tmp_path / "set", "--every", 2)
    assert (result.status, result.err) == (0, "")
    train_indices, val_indices = (get_frame_indices(tmp_path / "set", split) for split in ("train", "val"))
    assert len(val_indices) == 3 and len(train_indices) >= 10
    assert min(val_indices) - max(train_indices) >= 5
    assert sorted(path.name for path in tmp_path.iterdir()) == ["set", "wall.mp4"]


def test_split_by_frame_and_by_video(run_cli, empty_video, tmp_path):
    assert (
        "both splits" in run_cli("data", "keyframes", empty_video, "--out", tmp_path / "a", "--split-by", "frame").err
    )
    train_indices, val_indices = (get_frame_indices(tmp_path / "a", split) for split in ("train", "val"))
    assert val_indices == sorted(train_indices + val_indices)[5::6]
    run_cli("data", "keyframes", empty_video, empty_video, "--out", tmp_path / "b", "--split-by", "video")
    assert len(load_dataset(tmp_path / "b", "train").samples) == len(load_dataset(tmp_path / "b", "val").samples) > 0
    run_cli("data", "keyframes", empty_video, "--out", tmp_path / "c", "--split-by", "video").assert_usage_error(
        "two videos"
    )


def test_drop_empty_rejects_footage_without_people(run_cli, empty_video, tmp_path):
    run_cli("data", "keyframes", empty_video, "--out", tmp_path / "set", "--drop-empty").assert_usage_error("nobody")
