"""Load and validate detection datasets in Ultralytics' YOLO layout."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import yaml
from ultralytics.data.utils import img2label_paths

from wearable.class_definitions import ClassDefinition, normalize_class_name
from wearable.errors import UserError, describe_error
from wearable.io.files import expand_path, read_text
from wearable.io.images import list_images, read_image
from wearable.messages import CameraModality, FloatArray, ImageArray
from wearable.vision.thermal.conversion import thermal_picture
from wearable_models.data.class_info import CLASS_INFO_KEY, parse_class_info
from wearable_models.progress import track_progress

log = logging.getLogger("wearable.datasets")
SPLITS = ("train", "val", "test")
IMAGE_READERS: dict[CameraModality, Callable[[Path], ImageArray]] = {"visible": read_image, "thermal": thermal_picture}
"""Each decodes a file to uint8 BGR with the preprocessing that the device applies for that camera."""
_COORDINATE_TOLERANCE = 0.01
_MAX_MISSING_LABEL_FRACTION = 0.1
"""Ultralytics datasets omit the label files of a few background images. A larger fraction indicates a wrong path."""


@dataclass(frozen=True)
class LabelledImage:
    path: Path
    boxes: FloatArray
    """float32 (objects, 4): x1, y1, x2, y2, normalised to 0..1."""
    labels: tuple[str, ...]
    """The class name of each box."""
    camera: CameraModality = "visible"

    def read_image(self) -> ImageArray:
        return IMAGE_READERS[self.camera](self.path)


@dataclass(frozen=True)
class DetectionDataset:
    """One split of a dataset."""

    classes: tuple[str, ...]
    """The labelled classes. Objects of any other class may appear without a box."""
    samples: tuple[LabelledImage, ...]
    definitions: tuple[ClassDefinition, ...] = ()
    """From the `class_info` entry of data.yaml."""

    def count_boxes(self, *class_names: str) -> int:
        return sum(label in class_names for sample in self.samples for label in sample.labels)

    def list_image_directories(self) -> set[Path]:
        return {sample.path.parent for sample in self.samples}

    def list_boxed_classes(self) -> list[str]:
        """Return the `classes` that have at least one box."""
        labels = {label for sample in self.samples for label in sample.labels}
        return [name for name in self.classes if name in labels]

    def with_model_spellings(self, model_classes: Sequence[str]) -> "DetectionDataset":
        """Use a model's own name for each class that it spells in a non-canonical way, such as "pedestrian"."""
        spellings = {normalize_class_name(name): name for name in model_classes}
        return self.with_renamed_classes({name: spellings[name] for name in spellings if name not in model_classes})

    def with_renamed_classes(self, renames: Mapping[str, str]) -> "DetectionDataset":
        if renames.keys().isdisjoint(self.classes):
            return self
        samples = tuple(
            replace(sample, labels=tuple(renames.get(name, name) for name in sample.labels)) for sample in self.samples
        )
        classes = tuple(dict.fromkeys(renames.get(name, name) for name in self.classes))
        return replace(self, classes=classes, samples=samples)

    def with_camera(self, camera: CameraModality) -> "DetectionDataset":
        """Return a copy whose images are decoded as from `camera`."""
        return replace(self, samples=tuple(replace(sample, camera=camera) for sample in self.samples))


def load_dataset(path: str | Path, split: str, required: bool = True) -> DetectionDataset:
    """Load one split. `path` is a data.yaml or its directory. Unless `required`, an absent split is empty."""
    yaml_path, config = read_dataset_config(expand_path(path))
    names = parse_class_names(yaml_path, config.get("names"))
    class_info = parse_class_info(config.get(CLASS_INFO_KEY), names, yaml_path)
    names = tuple(class_info.renames.get(name, name) for name in names)
    image_paths = list_split_images(yaml_path, config, split, required)
    label_paths = list_label_paths(image_paths)
    if names:
        check_label_files(label_paths, yaml_path, split)
    samples = tuple(_read_sample(*paths, names) for paths in zip(image_paths, label_paths, strict=True))
    return DetectionDataset(tuple(dict.fromkeys(names)), samples, class_info.definitions)


def read_dataset_config(path: Path) -> tuple[Path, dict[str, object]]:
    """Return the path and the entries of a data.yaml. `path` is that file or its directory."""
    yaml_path = path / "data.yaml" if path.is_dir() else path
    try:
        config = yaml.safe_load(read_text(yaml_path, 1 << 20))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{yaml_path} is not valid YAML: {describe_error(error)}. Correct it.") from error
    return yaml_path, config if isinstance(config, dict) else {}


def list_label_paths(image_paths: Iterable[Path]) -> list[Path]:
    return [Path(name) for name in img2label_paths([str(image.absolute()) for image in image_paths])]


def verify_images(datasets: Iterable[DetectionDataset]) -> None:
    """Decode every image once, so that a corrupt file cannot abort a run hours later."""
    paths = list(dict.fromkeys(sample.path for dataset in datasets for sample in dataset.samples))
    with ThreadPoolExecutor() as pool:
        for _ in track_progress(pool.map(lambda path: read_image(path).size, paths), "Checking images", len(paths)):
            pass


def list_split_images(yaml_path: Path, config: dict[str, object], split: str, required: bool) -> list[Path]:
    entries = config.get(split) or []
    if required and not entries:
        raise UserError(f"{yaml_path} has no '{split}' entry. Add one that names the directory of images.")
    root = yaml_path.parent / expand_path(_parse_path_entry(yaml_path, "path", config.get("path") or "."))
    if not root.is_dir():  # `path` often names a directory on the machine that the dataset came from
        root = yaml_path.parent
    image_paths: list[Path] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        name = _parse_path_entry(yaml_path, split, entry)
        location = root / expand_path(name)
        # Roboflow writes ../train/images for a directory beside data.yaml. A sibling dataset's must not be taken.
        adjacent_location = root / name.removeprefix("../")
        if adjacent_location.exists() and (not location.exists() or "roboflow" in config):
            location = adjacent_location
        if location.exists():
            image_paths += list_images(location, recursive=True) if location.is_dir() else _read_image_list(location)
        elif required or split == "train" or (split == "val" and "roboflow" not in config):
            raise UserError(f"{yaml_path}: the '{split}' directory {location} does not exist. Correct the entry.")
        # Roboflow lists all three splits even if some are empty, and Ultralytics never checks `test`.
    return image_paths


def _parse_path_entry(yaml_path: Path, key: str, value: object) -> str:
    if isinstance(value, list | dict):
        raise UserError(f"{yaml_path}: '{key}' holds a nested list or mapping. Give the path of a directory.")
    return str(value).replace("\\", "/")


def check_label_files(label_paths: list[Path], yaml_path: Path, split: str) -> None:
    missing_paths = [str(path) for path in label_paths if not path.exists()]
    if not missing_paths:
        return
    examples = ", ".join(missing_paths[:3]) + (" and more" if len(missing_paths) > 3 else "")
    problem = (
        f"{yaml_path}: {len(missing_paths)} of the {len(label_paths)} '{split}' images have no labels. "
        f"Missing: {examples}."
    )
    if len(missing_paths) > _MAX_MISSING_LABEL_FRACTION * len(label_paths):
        raise UserError(f"{problem} Add the files; an empty one marks a background image.")
    log.warning("%s They are treated as background images.", problem)


def _read_image_list(list_path: Path) -> list[Path]:
    """Read a text file with one image path per line, relative to the file."""
    image_paths = []
    for line_number, line in enumerate(read_text(list_path).splitlines(), 1):
        if not line.strip():
            continue
        image_path = list_path.parent / line.strip().replace("\\", "/")
        if not image_path.is_file():
            raise UserError(f"{list_path} line {line_number}: there is no image {image_path}. Correct the line.")
        image_paths.append(image_path)
    if not image_paths:
        raise UserError(f"{list_path} names no image. List one on each line.")
    return image_paths


def parse_class_names(yaml_path: Path, names: object) -> tuple[str, ...]:
    if isinstance(names, dict) and set(names) == set(range(len(names))):
        names = [names[index] for index in range(len(names))]
    if not isinstance(names, list) or any(isinstance(name, list | dict | None) for name in names):
        raise UserError(f"{yaml_path} does not name all its classes. Give 'names', numbered from 0.")
    return tuple(map(normalize_class_name, names))


def _read_sample(image_path: Path, label_path: Path, names: tuple[str, ...]) -> LabelledImage:
    rows = read_label_rows(label_path, names)
    boxes = np.array([_compute_corners(values) for _, values in rows], np.float32).reshape(-1, 4).clip(0, 1)
    return LabelledImage(image_path, boxes, tuple(name for name, _ in rows))


def read_label_rows(label_path: Path, names: tuple[str, ...]) -> list[tuple[str, list[float]]]:
    """Return each row's class name, with a box's centre and size or a polygon's coordinates."""
    lines = read_text(label_path).splitlines() if label_path.exists() else []
    return [
        _parse_label_row(line, names, f"{label_path} line {line_number}")
        for line_number, line in enumerate(lines, 1)
        if line.strip()
    ]


def _parse_label_row(line: str, names: tuple[str, ...], location: str) -> tuple[str, list[float]]:
    format_error = UserError(
        f"{location} is not five numbers or a polygon. Write: class x y width height, or class x1 y1 x2 y2 x3 y3 ..."
    )
    try:
        class_index, *values = map(float, line.split())
    except ValueError as error:
        raise format_error from error
    if len(values) < 4 or len(values) % 2:
        raise format_error
    if class_index not in range(len(names)):
        raise UserError(f"{location}: class {class_index:g} is not among the {len(names)} in 'names'. Correct either.")
    if not all(-_COORDINATE_TOLERANCE <= value <= 1 + _COORDINATE_TOLERANCE for value in values):
        raise UserError(f"{location}: coordinates must be from 0 to 1. Divide pixels by the image size.")
    return names[int(class_index)], values


def _compute_corners(values: list[float]) -> list[float]:
    """Return x1, y1, x2, y2 for a label row's values. A polygon gives its bounding box."""
    if len(values) > 4:
        return [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    x, y, width, height = values
    return [x - abs(width) / 2, y - abs(height) / 2, x + abs(width) / 2, y + abs(height) / 2]
