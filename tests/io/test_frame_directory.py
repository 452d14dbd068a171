import cv2
import numpy as np
import pytest

from wearable.io.frame_directory import FrameDirectory


def write_frames(directory, names):
    """Each image is filled with its index."""
    for index, name in enumerate(names):
        cv2.imwrite(str(directory / f"{name}.png"), np.full((4, 4, 3), index, np.uint8))


@pytest.mark.parametrize(
    "names", [("9.875", "10.0", "10.125", "10.25", "10.5"), ("frame1", "Frame2", "frame3", "FRAME10", "frame11")]
)
def test_frames_play_in_natural_order(tmp_path, caplog, names):
    write_frames(tmp_path, names)
    frames = FrameDirectory(tmp_path, fps=8).read_frames()
    assert [(frame.t, frame.image.max()) for frame in frames] == [(index / 8, index) for index in range(len(names))]
    assert not caplog.text


def test_timestamp_names_that_contradict_the_frame_rate_are_reported(tmp_path, caplog):
    write_frames(tmp_path, ("1700000000.9", "1700000001.0", "1700000001.1"))
    FrameDirectory(tmp_path, fps=30)
    assert "--fps 10." in caplog.text
