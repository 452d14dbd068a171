"""Derive boxes from Cityscapes' polygons."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import cv2
import msgspec
import numpy as np

from wearable.errors import UserError, describe_error
from wearable.io.files import read_bytes
from wearable_models.data.source_formats import LabelledBox, SourceAnnotation, glob_required

_CLASS_RENAMES = {"rider": "person", "bicyclegroup": "bicycle"}
_OVERLAY_CLASSES = ("license plate",)
"""These are drawn over their vehicles."""
_MIN_BOX_SIDE_PX = 8
_ImageSide = Annotated[int, msgspec.Meta(ge=1, le=8192)]
_Coordinate = Annotated[float, msgspec.Meta(ge=-1e5, le=1e5)]


class _Object(msgspec.Struct):
    label: str
    polygon: Annotated[list[tuple[_Coordinate, _Coordinate]], msgspec.Meta(min_length=1)]
    deleted: int = 0


class _ImageRecord(msgspec.Struct, rename={"width": "imgWidth", "height": "imgHeight"}):
    width: _ImageSide
    height: _ImageSide
    objects: list[_Object]
    """From back to front."""


def iterate_cityscapes_files(root: Path, label_suffix: str) -> Iterator[tuple[Path, Path, str]]:
    """Yield the image path, label path and split of each frame. The test split's published labels are blank."""
    image_paths = {
        path.name.removesuffix("_leftImg8bit.png"): path
        for path in glob_required(root, "**/*_leftImg8bit.png", "*_leftImg8bit.png")
    }
    for label_path in glob_required(root, f"**/*{label_suffix}", f"*{label_suffix}"):
        split = label_path.parent.parent.name
        if split not in ("train", "val"):
            continue
        frame_name = label_path.name.removesuffix(label_suffix)
        if frame_name not in image_paths:
            raise UserError(f"{label_path} has no image {frame_name}_leftImg8bit.png. Unpack both archives whole.")
        yield image_paths[frame_name], label_path, split


def read_cityscapes_boxes(root: Path) -> Iterator[SourceAnnotation]:
    for image_path, label_path, split in iterate_cityscapes_files(root, "_gtFine_polygons.json"):
        try:
            record = msgspec.json.decode(read_bytes(label_path), type=_ImageRecord)
        except msgspec.DecodeError as error:
            raise UserError(
                f"{label_path} is not a Cityscapes label file: {describe_error(error)}. Download it again."
            ) from error
        yield SourceAnnotation(image_path, _compute_visible_boxes(record), split, (record.width, record.height))


def _compute_visible_boxes(record: _ImageRecord) -> list[LabelledBox]:
    """A polygon may continue behind nearer objects, so those are subtracted from it."""
    is_uncovered = np.ones((record.height, record.width), np.uint8)
    boxes: list[LabelledBox] = []
    for item in reversed(record.objects):
        if item.deleted or item.label in _OVERLAY_CLASSES:
            continue
        polygons = [np.array(item.polygon, np.int32)]
        visible_mask = cv2.bitwise_and(cv2.fillPoly(np.zeros_like(is_uncovered), polygons, (1,)), is_uncovered)
        cv2.fillPoly(is_uncovered, polygons, (0,))
        x, y, width, height = cv2.boundingRect(visible_mask)
        if min(width, height) >= _MIN_BOX_SIDE_PX:
            boxes.append((_CLASS_RENAMES.get(item.label, item.label), (x, y, x + width, y + height)))
    return boxes
