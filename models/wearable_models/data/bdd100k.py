"""Read BDD100K's box labels, in any of its published forms: one JSON file for each split, or one for each image."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from wearable.errors import UserError, describe_error
from wearable.io.files import read_bytes
from wearable_models.data.source_formats import SourceAnnotation, glob_required

_MAX_JSON_BYTES = 4 << 30
_SPLIT_FILE_PATTERNS = ("**/det_{split}.json", "**/bdd100k_labels_images_{split}.json")
"""The revised labels of 2020 take precedence."""
_IMAGE_FILE_PATTERN = "**/{split}/*.json"
_CLASS_RENAMES = {"rider": "person", "pedestrian": "person", "bike": "bicycle", "motor": "motorcycle"}
_TEST_NAME_ENDINGS = ("0", "1")
"""BDD100K's own test labels are not public, so the val images whose names end in these are held out instead."""


class _Box(msgspec.Struct):
    x1: float
    y1: float
    x2: float
    y2: float


class _Label(msgspec.Struct):
    category: str
    box2d: _Box | None = None
    """None for lanes and drivable areas."""


class _Frame(msgspec.Struct):
    objects: list[_Label] = []


class _Attributes(msgspec.Struct):
    timeofday: str = ""


class _ImageRecord(msgspec.Struct):
    name: str
    attributes: _Attributes | None = None
    labels: list[_Label] | None = None
    frames: list[_Frame] = []
    """Holds the labels in a file for one image."""


def read_bdd100k(root: Path, is_night: bool) -> Iterator[SourceAnnotation]:
    """Yield the night images or all the others. Night synthesis must skip the former, so they are kept apart."""
    image_paths = {path.stem: path for path in glob_required(root, "**/*.jpg", "JPEG images")}
    for split, label_path in _list_label_files(root):
        for record in _read_records(label_path):
            stem = record.name.removesuffix(".jpg")
            is_night_image = record.attributes is not None and record.attributes.timeofday == "night"
            # The labels of all splits come in one archive, but their images may be downloaded separately.
            if is_night_image != is_night or stem not in image_paths:
                continue
            labels = record.labels or [label for frame in record.frames for label in frame.objects]
            objects = [
                (_CLASS_RENAMES.get(label.category, label.category), msgspec.structs.astuple(label.box2d))
                for label in labels
                if label.box2d
            ]
            is_test = split == "val" and stem.endswith(_TEST_NAME_ENDINGS)
            yield SourceAnnotation(image_paths[stem], objects, "test" if is_test else split)


def _list_label_files(root: Path) -> list[tuple[str, Path]]:
    label_files = []
    for split in ("train", "val"):
        matches = (root.glob(pattern.format(split=split)) for pattern in (*_SPLIT_FILE_PATTERNS, _IMAGE_FILE_PATTERN))
        paths = next(filter(None, map(sorted, matches)), [])
        label_files += [(split, path) for path in paths if not path.name.startswith(".")]
    if not label_files:
        raise UserError(f"{root} contains no BDD100K labels, such as det_train.json. Unpack them beside the images.")
    return label_files


def _read_records(path: Path) -> list[_ImageRecord]:
    try:
        records = msgspec.json.decode(read_bytes(path, _MAX_JSON_BYTES), type=list[_ImageRecord] | _ImageRecord)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is not a BDD100K label file: {describe_error(error)}. Download it again.") from error
    return records if isinstance(records, list) else [records]
