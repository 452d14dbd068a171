"""Ground truth in the MOTChallenge text format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wearable.errors import UserError
from wearable.geometry.boxes import compute_iou_matrix
from wearable.io.files import read_text
from wearable.messages import FloatArray

type BoxesById = dict[int, Sequence[float]]
"""One frame's boxes (x1, y1, x2, y2 in pixels) by track id."""
MATCH_IOU_THRESHOLD = 0.5


@dataclass(frozen=True)
class FrameLabels:
    scored: BoxesById = field(default_factory=dict)
    ignored: BoxesById = field(default_factory=dict)


def read_ground_truth(video_path: Path, frame_count: int) -> list[FrameLabels]:
    """Read the NAME.gt.txt beside `video_path`. Its frame numbers and pixel coordinates start at 1."""
    path = video_path.with_suffix(".gt.txt")
    frames = [FrameLabels() for _ in range(frame_count)]
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            frame_number, track_id, x, y, width, height, is_scored = map(float, line.split(",")[:7])
        except ValueError as error:
            raise UserError(f"{path} line {line_number} is not seven numbers. Give MOTChallenge labels.") from error
        if frame_number not in range(1, frame_count + 1):
            raise UserError(
                f"{path} line {line_number} labels frame {frame_number:g}, but the video has frames 1 to "
                f"{frame_count}. Give the labels of this video."
            )
        labels = frames[int(frame_number) - 1]
        boxes_by_id = labels.scored if is_scored else labels.ignored
        boxes_by_id[int(track_id)] = (x - 1, y - 1, x - 1 + width, y - 1 + height)
    return frames


def stack_boxes(boxes_by_id: BoxesById) -> FloatArray:
    """Return the boxes as an (N, 4) array, in insertion order."""
    return np.array(list(boxes_by_id.values()), float).reshape(-1, 4)


def find_scored_boxes(labels: FrameLabels, boxes: FloatArray) -> NDArray[np.bool_]:
    """Return an (N,) mask of the (N, 4) `boxes`, which is False for a box that matches only an ignored label."""
    matches_scored = (compute_iou_matrix(stack_boxes(labels.scored), boxes) >= MATCH_IOU_THRESHOLD).any(axis=0)
    matches_ignored = (compute_iou_matrix(stack_boxes(labels.ignored), boxes) >= MATCH_IOU_THRESHOLD).any(axis=0)
    return np.asarray(matches_scored | ~matches_ignored)
