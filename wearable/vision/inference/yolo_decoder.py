"""Decode YOLOv8 head outputs to boxes. The device, training, calibration and evaluation all use this decoder."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.messages import Detections, FloatArray, ImageArray
from wearable.vision.preprocessing import make_padded_batch

STRIDES = (8, 16, 32)
DFL_BIN_COUNT = 16
"""The distance from a cell's centre to each side of its box is a distribution over this many strides."""
MAX_CANDIDATES = 3000
"""The number of boxes that enter non-maximum suppression."""
MAX_DETECTIONS = 300
OUTPUT_NAMES = tuple(f"{kind}{stride}" for stride in STRIDES for kind in ("boxes", "scores"))
BRANCH_STRIDES = (16, 32)
"""A branch is an additional head, with its own boxes, that detects classes added by fine-tuning."""
type Branches = Sequence[Sequence[str]]
"""The class names of each branch."""

DetectionNetwork = Callable[[ImageArray], Sequence[FloatArray]]
"""Map (1, height, width, 3) uint8 to the float32 logits in the order of `list_output_names`."""


class _Head(NamedTuple):
    prefix: str
    """The start of its output names."""
    strides: Sequence[int]
    class_indices: Sequence[int]
    """The index in the model's classes of each of its score channels."""


def _list_heads(classes: Sequence[str], branches: Branches) -> list[_Head]:
    """The main head's classes come first in `classes`."""
    heads = [_Head("", STRIDES, range(len(classes)))]
    for branch_index, names in enumerate(branches):
        heads.append(_Head(get_branch_prefix(branch_index), BRANCH_STRIDES, [classes.index(name) for name in names]))
    return heads


def get_branch_prefix(branch_index: int) -> str:
    return f"branch{branch_index}_"


def list_output_names(branch_count: int = 0) -> list[str]:
    """Return `OUTPUT_NAMES`, followed by the output names of each branch."""
    return [
        *OUTPUT_NAMES,
        *(
            f"{get_branch_prefix(branch_index)}{kind}{stride}"
            for branch_index in range(branch_count)
            for stride in BRANCH_STRIDES
            for kind in ("boxes", "scores")
        ),
    ]


def compute_output_shapes(
    input_size: int, main_class_count: int, branches: Branches = ()
) -> dict[str, tuple[int, ...]]:
    """Return the shape of each output, (1, rows, columns, channels), for a square input."""
    shapes: dict[str, tuple[int, ...]] = {}
    heads: list[tuple[str, Sequence[int], int]] = [("", STRIDES, main_class_count)]
    heads += [(get_branch_prefix(index), BRANCH_STRIDES, len(names)) for index, names in enumerate(branches)]
    for prefix, strides, class_count in heads:
        for stride in strides:
            grid_size = input_size // stride
            shapes[f"{prefix}boxes{stride}"] = (1, grid_size, grid_size, 4 * DFL_BIN_COUNT)
            shapes[f"{prefix}scores{stride}"] = (1, grid_size, grid_size, class_count)
    return shapes


def detect_objects(
    network: DetectionNetwork,
    image: ImageArray,
    resized_image: ImageArray,
    classes: Sequence[str],
    conf: float,
    iou: float,
    branches: Branches = (),
) -> Detections:
    """Run `network` on `resized_image`, padded, and return boxes in `image` pixels, best score first.

    Each head is decoded and suppressed separately, so an added class can never displace a detection of the main head.
    """
    outputs = dict(zip(list_output_names(len(branches)), network(make_padded_batch(resized_image)), strict=True))
    height, width = image.shape[:2]
    x_scale = width / resized_image.shape[1]
    y_scale = height / resized_image.shape[0]
    kept_by_head = []
    for head in _list_heads(classes, branches):
        boxes, scores, channels = _decode_candidates(outputs, head, conf)
        boxes *= (x_scale, y_scale, x_scale, y_scale)
        boxes = boxes.clip(0, (width, height, width, height)).astype(np.float32)
        kept = _apply_non_maximum_suppression(boxes, scores, channels, iou)[:MAX_DETECTIONS]
        kept_by_head.append((boxes[kept], scores[kept], np.take(head.class_indices, channels[kept])))
    boxes, scores, class_indices = map(np.concatenate, zip(*kept_by_head, strict=True))
    # Two heads may detect the same class.
    order = _apply_non_maximum_suppression(boxes, scores, class_indices, iou) if branches else np.arange(len(boxes))
    return Detections(boxes[order], scores[order], tuple(classes[index] for index in class_indices[order].tolist()))


def _apply_non_maximum_suppression(
    boxes: FloatArray, scores: FloatArray, class_indices: NDArray[np.intp], iou: float
) -> NDArray[np.intp]:
    """Return the indices of the non-empty boxes that survive within their class, best score first."""
    box_sizes = boxes[:, 2:] - boxes[:, :2]
    order = np.argsort(-scores, kind="stable")[:MAX_CANDIDATES]
    order = order[(box_sizes[order] > 0).all(axis=1)]
    if not len(order):
        return order
    boxes_xywh = np.hstack([boxes[order, :2], box_sizes[order]]).tolist()
    kept = cv2.dnn.NMSBoxesBatched(boxes_xywh, scores[order].tolist(), class_indices[order].tolist(), 0, iou)
    return np.asarray(order[np.asarray(kept, int)])


def _decode_candidates(
    outputs: Mapping[str, FloatArray], head: _Head, conf: float
) -> tuple[FloatArray, FloatArray, NDArray[np.intp]]:
    """Decode only the cells whose best class reaches `conf`. Return (N, 4) boxes, (N,) scores and score channels."""
    clipped_conf = min(max(conf, 1e-6), 1 - 1e-6)
    min_logit = np.float32(np.log(clipped_conf / (1 - clipped_conf)))
    selected_by_stride = []
    for stride in head.strides:
        class_logits = outputs[f"{head.prefix}scores{stride}"]
        _, row_count, column_count, class_count = class_logits.shape
        is_candidate = np.zeros(row_count * column_count, bool)
        is_candidate[np.flatnonzero(class_logits >= min_logit) // class_count] = True
        cell_indices = np.flatnonzero(is_candidate)
        per_cell_arrays = (
            outputs[f"{head.prefix}boxes{stride}"].reshape(-1, 4, DFL_BIN_COUNT),
            class_logits.reshape(-1, class_count),
            _make_anchor_grid(row_count, column_count, stride),
        )
        selected_by_stride.append([array.take(cell_indices, axis=0) for array in per_cell_arrays])
    bin_logits, class_logits, anchors = map(np.concatenate, zip(*selected_by_stride, strict=True))

    # The expected value of each softmax. With the bins on the first axis, each step is vectorised over all cells.
    bin_logits = np.ascontiguousarray(bin_logits.reshape(-1, DFL_BIN_COUNT).T)
    bin_weights = np.exp(bin_logits - bin_logits.max(axis=0))
    distances = (np.arange(DFL_BIN_COUNT, dtype=np.float32) @ bin_weights / bin_weights.sum(axis=0)).reshape(-1, 4)
    boxes = anchors[:, 0] + anchors[:, 1] * distances

    class_indices = class_logits.argmax(axis=1)
    scores = 1 / (1 + np.exp(-class_logits[np.arange(len(class_indices)), class_indices]))
    return boxes, scores, class_indices


@lru_cache(maxsize=4 * len(STRIDES))
def _make_anchor_grid(row_count: int, column_count: int, stride: int) -> FloatArray:
    """Return (cells, 2, 4): each cell's centre as x1, y1, x2, y2, then each coordinate's offset per bin, in pixels."""
    y, x = np.divmod(np.arange(row_count * column_count), column_count)
    centres = np.column_stack([x, y, x, y]) + 0.5
    return np.stack([centres * stride, np.broadcast_to((-stride, -stride, stride, stride), centres.shape)], axis=1)
