"""`wearable data convert`: write the chosen classes of a public dataset in YOLO layout."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

import numpy as np

from wearable.class_definitions import normalize_class_name
from wearable.errors import UserError
from wearable.io.files import read_bytes
from wearable.io.images import read_image_size
from wearable.messages import FloatArray
from wearable_models.data.ade20k import read_ade20k_benches
from wearable_models.data.bdd100k import read_bdd100k
from wearable_models.data.cityscapes import read_cityscapes_boxes
from wearable_models.data.source_formats import FORMAT_READERS, SourceAnnotation
from wearable_models.data.writer import assign_split, create_dataset
from wearable_models.progress import track_progress
from wearable_models.walkway.public_datasets import MASK_FORMAT_READERS, convert_mask_dataset

_BOX_READERS: dict[str, Callable[[Path], Iterable[SourceAnnotation]]] = {
    **FORMAT_READERS,
    "bdd100k-night": partial(read_bdd100k, is_night=True),
    "bdd100k-day": partial(read_bdd100k, is_night=False),
    "ade20k-benches": read_ade20k_benches,
    "cityscapes-boxes": read_cityscapes_boxes,
}
_KEEP_ALL = "all"
_GROUP_CLASS = "people"
"""In KAIST this is one box around a crowd, so it is kept as a person only on request."""
_MAX_ASPECT_RATIO_ERROR = 0.02


def convert_dataset(kind: str, source: Path, out: Path, keep: list[str] | None) -> None:
    """Each of `keep` is a class name, OLD=NEW to rename a class, or "all". The default keeps the pedestrians."""
    if not source.exists():
        raise UserError(f"There is no directory {source}. Check the path.")
    if kind in MASK_FORMAT_READERS:
        if keep:
            raise UserError(f"{kind} is converted to masks of all the walkway classes. Remove --keep.")
        convert_mask_dataset(kind, source, out)
        return
    renames = _parse_kept_classes(keep or ["person"])
    keeps_all = renames.pop(_KEEP_ALL, None) is not None
    is_pedestrian_dataset = not keeps_all and set(renames.values()) == {"person"}
    names_groups = any(item.partition("=")[0].strip().lower() == _GROUP_CLASS for item in keep or ())

    @cache
    def get_output_class(source_name: str) -> str | None:
        if kind == "kaist" and source_name.lower() == _GROUP_CLASS and not names_groups:
            return None
        name = normalize_class_name(source_name)
        return renames.get(name, name if keeps_all else None)

    source_classes: set[str] = set()
    written_paths: set[Path] = set()
    with create_dataset(out, classes=list(dict.fromkeys(renames.values()))) as writer:
        for annotation in track_progress(_BOX_READERS[kind](source), "Converting images"):
            path = annotation.image_path
            source_classes.update(name for name, _ in annotation.objects)
            objects = [(label, box) for name, box in annotation.objects if (label := get_output_class(name))]
            # An image that two label files list must not end up in two splits.
            if path in written_paths or (is_pedestrian_dataset and not objects):
                continue
            boxes = _normalize_boxes(annotation, np.array([box for _, box in objects]).reshape(-1, 4))
            has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
            writer.add_image(
                split=annotation.split or assign_split(len(written_paths)),
                # KAIST reuses its frame names in every setNN/VNNN directory.
                stem="_".join((*path.parts[-4:-2], path.stem)) if kind == "kaist" else path.stem,
                suffix=path.suffix,
                encoded_image=read_bytes(path),
                boxes=boxes[has_area],
                labels=[label for (label, _), is_kept in zip(objects, has_area, strict=True) if is_kept],
            )
            written_paths.add(path)
        missing_classes = renames.keys() - {normalize_class_name(name) for name in source_classes}
        if missing_classes or not writer.box_counts.total():
            raise UserError(
                f"{source} has no box of {' or '.join(sorted(missing_classes or renames)) or 'any class'}. "
                f"Name a class with --keep; it has: {', '.join(sorted(source_classes)[:20]) or 'none'}."
            )


def _parse_kept_classes(items: list[str]) -> dict[str, str]:
    """Map each normalised source class to its output class."""
    renames = {}
    for item in items:
        source_name, _, output_name = item.partition("=")
        renames[normalize_class_name(source_name)] = normalize_class_name(output_name.strip() or source_name)
    return renames


def _normalize_boxes(annotation: SourceAnnotation, boxes: FloatArray) -> FloatArray:
    """Scale (objects, 4) corner boxes to 0..1, and clip them."""
    actual_width, actual_height = read_image_size(annotation.image_path)
    stated_size = annotation.image_size
    width, height = stated_size if stated_size and all(stated_size) else (actual_width, actual_height)
    if abs(width * actual_height / (height * actual_width) - 1) > _MAX_ASPECT_RATIO_ERROR:
        raise UserError(
            f"{annotation.image_path} is {actual_width}x{actual_height} upright, but was labelled as "
            f"{width:g}x{height:g}. Undo its rotation or cropping."
        )
    if not annotation.is_normalized:
        boxes = boxes / (width, height, width, height)
    return boxes.clip(0, 1)
