"""Readers for public detection datasets in the layouts in which they are distributed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import msgspec

from wearable.errors import UserError, describe_error
from wearable.io.files import read_text
from wearable.io.images import list_images
from wearable_models.data.dataset import SPLITS, load_dataset

MAX_JSON_BYTES = 1 << 30
_KAIST_LAST_TRAIN_SET = 5
_KAIST_FRAME_STEP = {"train": 3, "test": 30}
LabelledBox = tuple[str, Sequence[float]]
"""A class name, and x1, y1, x2, y2."""


@dataclass(frozen=True)
class SourceAnnotation:
    image_path: Path
    objects: Sequence[LabelledBox]
    split: str | None = None
    image_size: tuple[float, float] | None = None
    """The width and height that the boxes refer to, if the labels state them."""
    is_normalized: bool = False
    """Whether the coordinates are in 0..1 rather than in pixels."""


def read_kitti(root: Path) -> Iterator[SourceAnnotation]:
    for label_directory in glob_required(root, "**/label_2", "label_2 directory"):
        images_by_stem = {path.stem: path for path in list_images(label_directory.with_name("image_2"))}
        for label_path in glob_required(label_directory, "*.txt", "label file"):
            objects = [(fields[0], _parse_box(fields[4:8], location)) for location, fields in _read_rows(label_path)]
            yield SourceAnnotation(_get_matching_image(images_by_stem, label_path), objects)


def read_kaist(root: Path) -> Iterator[SourceAnnotation]:
    """Labels are bbGt text or XML. If the download has several versions, the sanitised one takes precedence."""
    candidates = sorted(root.glob("**/set[0-9][0-9]/V[0-9]*/I*.*"), key=lambda path: ("sanitized" in str(path), path))
    label_paths = {(*path.parts[-3:-1], path.stem): path for path in candidates if path.suffix in (".txt", ".xml")}
    for directory in glob_required(root, "**/set[0-9][0-9]/V[0-9]*/visible", "setNN/VNNN/visible directory"):
        set_name, video_name = directory.parts[-3:-1]
        split = "train" if int(set_name.removeprefix("set")) <= _KAIST_LAST_TRAIN_SET else "test"
        for image_path in list_images(directory)[:: _KAIST_FRAME_STEP[split]]:
            label_path = label_paths.get((set_name, video_name, image_path.stem))
            if label_path is None:
                raise UserError(f"{image_path} has no label file. Unpack KAIST's annotations into {root} too.")
            objects = _read_voc_xml(label_path)[0] if label_path.suffix == ".xml" else _read_bbgt(label_path)
            yield SourceAnnotation(image_path, objects, split)


def read_llvip(root: Path) -> Iterator[SourceAnnotation]:
    for directory in glob_required(root, "**/visible/t*", "visible/train directory"):
        split = directory.name if directory.name in SPLITS else None
        for image_path in list_images(directory):
            objects, image_size = _read_voc_xml(directory.parents[1] / "Annotations" / f"{image_path.stem}.xml")
            yield SourceAnnotation(image_path, objects, split, image_size)


def read_voc(root: Path) -> Iterator[SourceAnnotation]:
    """The XML files may be in Annotations or, as labelImg saves them, beside the images.

    The splits come from ImageSets/Main, or else from directory names such as Roboflow's train, valid and test.
    """
    all_images = list_images(root, recursive=True)
    image_paths = [path for path in all_images if path.parent.name == "JPEGImages"] or all_images
    images_by_xml = {path.with_suffix(".xml"): path for path in image_paths}
    images_by_xml |= {path.parents[1] / "Annotations" / f"{path.stem}.xml": path for path in image_paths}
    images_by_stem = {path.stem: path for path in image_paths}
    images_by_split_and_stem = {(_infer_directory_split(path, root), path.stem): path for path in image_paths}
    listed_splits = {
        (list_path.parents[2], fields[0]): split
        for split in SPLITS
        for list_path in root.glob(f"**/ImageSets/Main/{split}.txt")
        for _, fields in _read_rows(list_path)
    }
    for xml_path in glob_required(root, "**/*.xml", "XML file"):
        objects, image_size = _read_voc_xml(xml_path)
        directory_split = _infer_directory_split(xml_path, root)
        image_path = (
            images_by_xml.get(xml_path)
            or images_by_split_and_stem.get((directory_split, xml_path.stem))
            or _get_matching_image(images_by_stem, xml_path)
        )
        listed_split = listed_splits.get((xml_path.parent.parent, xml_path.stem))
        split = listed_split or directory_split or _infer_directory_split(image_path, root)
        yield SourceAnnotation(image_path, objects, split, image_size)


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: float = 0
    height: float = 0


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0
    ignore: int | bool = 0


class _CocoCategory(msgspec.Struct):
    id: int
    name: str


class _CocoFile(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


def read_coco(root: Path) -> Iterator[SourceAnnotation]:
    """Also reads TJU-DHD. Crowd regions and boxes marked `ignore` are skipped."""
    images_by_name = defaultdict(list)
    for path in list_images(root, recursive=True):
        images_by_name[path.name].append(path)
    json_paths = glob_required(root, "**/*.json", "JSON file")
    for json_path in [path for path in json_paths if path.name.startswith("instances")] or json_paths:
        images, objects_by_image_id = _read_coco_json(json_path)
        split = _infer_split(json_path.name) or _infer_split(json_path.parent.name)
        for image in images:
            name = image.file_name.replace("\\", "/")
            matches = images_by_name[Path(name).name]
            # Different splits may use the same file names.
            matches = [path for path in matches if path.as_posix().endswith(f"/{name}")] or matches
            matches = [path for path in matches if _infer_directory_split(path, root) == split] or matches
            if len(matches) != 1:
                raise UserError(
                    f"{json_path} lists {name}, and {len(matches)} images in {root} have that name. "
                    "Give one complete dataset."
                )
            yield SourceAnnotation(matches[0], objects_by_image_id[image.id], split, (image.width, image.height))


def read_yolo(root: Path) -> Iterator[SourceAnnotation]:
    for split in SPLITS:
        for sample in load_dataset(root, split, required=False).samples:
            objects = list(zip(sample.labels, sample.boxes, strict=True))
            yield SourceAnnotation(sample.path, objects, split, is_normalized=True)


FORMAT_READERS: dict[str, Callable[[Path], Iterator[SourceAnnotation]]] = {
    "kitti": read_kitti,
    "kaist": read_kaist,
    "llvip": read_llvip,
    "tju": read_coco,
    "voc": read_voc,
    "coco": read_coco,
    "yolo": read_yolo,
}


def glob_required(root: Path, pattern: str, description: str) -> list[Path]:
    paths = sorted(path for path in root.glob(pattern) if not path.name.startswith("."))
    if not paths:
        raise UserError(f"{root} contains no {description}. Check the directory and the dataset format that you named.")
    return paths


def _get_matching_image(images_by_stem: dict[str, Path], label_path: Path) -> Path:
    if label_path.stem not in images_by_stem:
        raise UserError(f"{label_path} has no image of the same name. Add the image, or remove the file.")
    return images_by_stem[label_path.stem]


def _infer_split(name: str) -> str | None:
    """Return the last split that a file name or relative path mentions."""
    matches = re.findall(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])", name.lower())
    return str(matches[-1]) if matches else None


def _infer_directory_split(path: Path, root: Path) -> str | None:
    return _infer_split(str(path.parent.relative_to(root)))


def _read_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the location, for error messages, and the fields of each non-empty line."""
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip():
            yield f"{path} line {line_number}", line.split()


def _parse_box(fields: Sequence[str | None], location: str) -> list[float]:
    try:
        first, second, third, fourth = (float(field or "") for field in fields)
    except ValueError as error:
        raise UserError(f"{location} has a box that is not four numbers. Correct it.") from error
    return [first, second, third, fourth]


def _convert_xywh_to_corners(box: Sequence[float]) -> list[float]:
    x, y, width, height = box
    return [x, y, x + width, y + height]


def _read_bbgt(path: Path) -> list[LabelledBox]:
    return [
        (fields[0], _convert_xywh_to_corners(_parse_box(fields[1:5], location)))
        for location, fields in _read_rows(path)
        if not fields[0].startswith("%")
    ]


def _read_coco_json(path: Path) -> tuple[list[_CocoImage], dict[int | str, list[LabelledBox]]]:
    try:
        coco = msgspec.json.decode(read_text(path, MAX_JSON_BYTES), type=_CocoFile)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is not COCO detection JSON: {describe_error(error)}. Correct or remove it.") from error
    class_names = {category.id: category.name for category in coco.categories}
    objects_by_image_id: dict[int | str, list[LabelledBox]] = defaultdict(list)
    for annotation in coco.annotations:
        if annotation.category_id not in class_names:
            raise UserError(f"{path}: category {annotation.category_id} is not in 'categories'. Correct the file.")
        if not (annotation.iscrowd or annotation.ignore):
            box = _convert_xywh_to_corners(annotation.bbox)
            objects_by_image_id[annotation.image_id].append((class_names[annotation.category_id], box))
    return coco.images, objects_by_image_id


def _read_voc_xml(path: Path) -> tuple[list[LabelledBox], tuple[float, float]]:
    """Return the objects and the stated image size, which is (0, 0) if absent."""
    try:
        tree = ElementTree.fromstring(read_text(path))
        image_size = float(tree.findtext("size/width") or 0), float(tree.findtext("size/height") or 0)
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"{path} is not a VOC annotation: {describe_error(error)}. Correct it.") from error
    objects: list[LabelledBox] = []
    for element in tree.findall("object"):
        is_xywh = element.find("bndbox/w") is not None  # KAIST's variant
        keys = ("x", "y", "w", "h") if is_xywh else ("xmin", "ymin", "xmax", "ymax")
        box = _parse_box([element.findtext(f"bndbox/{key}") for key in keys], str(path))
        objects.append((element.findtext("name", "").strip(), _convert_xywh_to_corners(box) if is_xywh else box))
    return objects, image_size
