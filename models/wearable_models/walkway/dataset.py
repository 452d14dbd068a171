"""Load walkway datasets, whose labels are PNG masks or YOLO polygon rows, and directories of unlabelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from wearable.errors import UserError
from wearable.io.files import expand_path
from wearable.io.images import list_images, read_image, read_index_image
from wearable.messages import FloatArray, ImageArray
from wearable_models.data.dataset import (
    SPLITS,
    check_label_files,
    list_label_paths,
    list_split_images,
    parse_class_names,
    read_dataset_config,
    read_label_rows,
)
from wearable_models.walkway.labels import ANY_CLASS, CLASS_NAMES, LabelMap, compute_background_set, parse_class_sets

IGNORE_VALUE = 255
"""The mask value of a pixel that is neither trained on nor scored."""
MASK_DIRECTORY_NAME = "masks"
_BOX_VALUE_COUNT = 4
_POLYGON_FRACTION_BITS = 4


class Annotation(Protocol):
    def render_labels(self, width: int, height: int) -> LabelMap:
        """Return the labels for an image of this size."""


@dataclass(frozen=True)
class _MaskAnnotation:
    path: Path
    class_sets: tuple[int, ...]
    """By mask value."""

    def render_labels(self, width: int, height: int) -> LabelMap:
        mask = read_index_image(self.path)
        if mask.shape != (height, width):
            raise UserError(
                f"{self.path} is {mask.shape[1]}x{mask.shape[0]}, but its image is {width}x{height}. "
                "Save it at the image's size."
            )
        lookup_table = np.zeros(IGNORE_VALUE + 1, np.uint16)
        lookup_table[IGNORE_VALUE] = ANY_CLASS
        lookup_table[: len(self.class_sets)] = self.class_sets[: len(lookup_table)]
        labels = lookup_table[mask]
        if not labels.all():
            raise UserError(
                f"{self.path} has the value {mask[labels == 0][0]}. Use the class indices 0 to "
                f"{len(self.class_sets) - 1}, and {IGNORE_VALUE} for unlabelled pixels."
            )
        return labels


@dataclass(frozen=True)
class _PolygonAnnotation:
    polygons: tuple[tuple[int, FloatArray], ...]
    """Each is a class set with its vertices, (count, 2) x and y in 0..1."""
    background_set: int

    def render_labels(self, width: int, height: int) -> LabelMap:
        labels = np.full((height, width), self.background_set, np.uint16)
        # Smaller polygons are drawn last, since a pole is outlined on top of the sidewalk behind it.
        for class_set, vertices in sorted(self.polygons, key=lambda polygon: -cv2.contourArea(polygon[1])):
            pixel_centres = vertices * (width, height) - 0.5
            fixed_point_vertices = (pixel_centres * 2**_POLYGON_FRACTION_BITS).round().astype(np.int32)
            cv2.fillPoly(labels, [fixed_point_vertices], (class_set,), shift=_POLYGON_FRACTION_BITS)
        return labels


@dataclass(frozen=True)
class WalkwaySample:
    path: Path
    annotation: Annotation | None = None

    def read_pair(self) -> tuple[ImageArray, LabelMap]:
        """Return the BGR image and its labels, at the same size."""
        image = read_image(self.path)
        height, width = image.shape[:2]
        if self.annotation is None:
            return image, np.full((height, width), ANY_CLASS, np.uint16)
        return image, self.annotation.render_labels(width, height)


def load_walkway_samples(path: str | Path, split: str, required: bool = True) -> list[WalkwaySample]:
    """Load one split. Unless `required`, an absent split is empty.

    `path` is a data.yaml or its directory, a directory with images/SPLIT and masks/SPLIT, or a directory of unlabelled
    images, which are all in the train split.
    """
    path = expand_path(path)
    config: dict[str, object]
    if not path.is_dir() or (path / "data.yaml").exists():
        yaml_path, config = read_dataset_config(path)
    elif (path / MASK_DIRECTORY_NAME).is_dir():
        yaml_path = path / "data.yaml"
        config = {name: f"images/{name}" for name in SPLITS if (path / "images" / name).is_dir()}
        if required and split not in config:
            raise UserError(f"{path} has no directory images/{split}. Add it, or choose another --split.")
    elif split == "train":
        return [WalkwaySample(image_path) for image_path in list_images(path, recursive=True)]
    elif required:
        raise UserError(f"{path} has no labels. Give a data.yaml, or a directory that holds images and masks.")
    else:
        return []
    names = parse_class_names(yaml_path, config.get("names", list(CLASS_NAMES)))
    class_sets = parse_class_sets(names, yaml_path)
    image_paths = list_split_images(yaml_path, config, split, required)
    mask_paths = [_get_mask_path(image_path) for image_path in image_paths]
    annotations: Sequence[Annotation]
    if any(mask_path.exists() for mask_path in mask_paths) or "names" not in config:
        if missing_path := next((mask_path for mask_path in mask_paths if not mask_path.exists()), None):
            raise UserError(f"There is no mask {missing_path}. Add it, or remove its image.")
        annotations = [_MaskAnnotation(mask_path, class_sets) for mask_path in mask_paths]
    else:
        label_paths = list_label_paths(image_paths)
        check_label_files(label_paths, yaml_path, split)
        polygon_annotations = [_read_polygons(label_path, names, class_sets) for label_path in label_paths]
        has_outline = any(
            class_set != ANY_CLASS for annotation in polygon_annotations for class_set, _ in annotation.polygons
        )
        if image_paths and not has_outline:
            raise UserError(
                f"{yaml_path}: the '{split}' split has no mask and no polygon. Export the labels for segmentation, "
                "or give the directory of its images to use them unlabelled."
            )
        annotations = polygon_annotations
    return list(map(WalkwaySample, image_paths, annotations))


def resize_labels[T: (np.uint8, np.uint16)](labels: NDArray[T], size: tuple[int, int]) -> NDArray[T]:
    """Resize a label map or a mask to `size`, (width, height), without mixing values."""
    return np.asarray(cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT), labels.dtype)


def _get_mask_path(image_path: Path) -> Path:
    """Replace the last directory called images, as Ultralytics does to find a label file."""
    image_path = image_path.absolute()
    image_root = next((parent for parent in image_path.parents if parent.name == "images"), image_path.parent)
    return (image_root.parent / MASK_DIRECTORY_NAME / image_path.relative_to(image_root)).with_suffix(".png")


def _read_polygons(label_path: Path, names: tuple[str, ...], class_sets: tuple[int, ...]) -> _PolygonAnnotation:
    polygons = []
    for name, values in read_label_rows(label_path, names):
        class_set = class_sets[names.index(name)]
        vertices = np.array(values, np.float32).reshape(-1, 2)
        if len(values) == _BOX_VALUE_COUNT:
            # A box does not say which of its pixels belong to the object.
            class_set = ANY_CLASS
            centre, extent = vertices
            corner_signs = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
            vertices = np.asarray(centre + extent * corner_signs / 2, np.float32)
        polygons.append((class_set, vertices))
    return _PolygonAnnotation(tuple(polygons), compute_background_set(names))
