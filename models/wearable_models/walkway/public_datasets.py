"""`wearable data convert` for ADE20K and Cityscapes: write their class ids as walkway masks."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray

from wearable.errors import UserError
from wearable.io.files import read_text
from wearable.io.images import read_image, read_index_image
from wearable.vision.preprocessing import resize_long_side
from wearable_models.data.ade20k import list_ade20k_files
from wearable_models.data.cityscapes import iterate_cityscapes_files
from wearable_models.data.writer import create_directory_atomically
from wearable_models.progress import track_progress
from wearable_models.walkway.dataset import IGNORE_VALUE, MASK_DIRECTORY_NAME, resize_labels
from wearable_models.walkway.labels import CLASS_NAMES, IGNORE_NAME

_MASK_VALUE_NAMES = (
    *CLASS_NAMES,
    "sidewalk or road or terrain",
    "structure or pole or object",
    "object or road_user",
    "structure or object",
    "sidewalk or terrain",
    "terrain or structure or vegetation",
)
_MAX_LONG_SIDE_PX = 1024
_ADE20K_STAIRS_IDS = (54, 60, 97, 122)
_ADE20K_IDS = {
    "sidewalk": (4, 12, 29, 53),
    "road": (7, 55),
    "terrain": (10, 22, 27, 30, 47, 61, 95, 110, 129),
    "sidewalk or terrain": (14, 92),
    "stairs": _ADE20K_STAIRS_IDS,
    "structure": (1, 2, 9, 15, 19, 23, 26, 28, 33, 39, 49, 52, 59, 64, 80, 85, 87, 96, 101, 124),
    "vegetation": (5, 18, 67, 73),
    "pole": (88, 94, 137),
    "structure or pole or object": (43, 44, 150),
    "structure or object": (35, 41, 89, 105, 107, 115, 135, 145, 149),
    "terrain or structure or vegetation": (17, 69),
    "road_user": (13, 21, 81, 84, 103, 117, 127, 128),
    "sky": (3, 6),
    IGNORE_NAME: (0, 62, 83, 102, 114, 141),
}
"""The ids of the 150-class scene parsing benchmark. All others are objects. A ceiling counts as sky."""
_ADE20K_PAVED_IDS = (7, 12, 53)
_ADE20K_FLOOR_IDS = (4,)
_ADE20K_OUTDOOR_IDS = (2, 3, 5)
_ADE20K_UNPAVED_IDS = (10, 14, 92)
_ADE20K_SETTLEMENT_IDS = (2, 13, 26, 33, 70, 94)
_ADE20K_PUBLIC_SCENE_PATTERN = re.compile(
    "corridor|subway|station|airport_t|lobby|mall|parking|tunnel|entrance|supermarket"
)
_CITYSCAPES_IDS = {
    "structure or pole or object": (4,),
    "object or road_user": (5,),
    "sidewalk or road or terrain": (6,),
    "road": (7, 9, 10),
    "sidewalk": (8,),
    "structure": (11, 12, 13, 14, 15, 16),
    "pole": (17, 18, 19, 20),
    "vegetation": (21,),
    "terrain": (22,),
    "sky": (23,),
    "road_user": tuple(range(24, 34)),
}
"""The values of the labelIds images. All others, such as the camera's own car, are ignored."""


@dataclass(frozen=True)
class _SourceSample:
    image_path: Path
    mask: NDArray[np.uint8]
    """Indices into `_MASK_VALUE_NAMES`, or `IGNORE_VALUE`."""
    split: str
    subset: str = ""
    """The subdirectory of the output, which is a dataset of its own."""


def _read_ade20k(root: Path) -> Iterator[_SourceSample]:
    """Keep the scenes with ground to walk on."""
    lookup_table = _make_lookup_table(_ADE20K_IDS, default_name="object")
    scene_lines = [
        line for path in root.glob("**/sceneCategories.txt") for line in read_text(path, 1 << 24).splitlines()
    ]
    scenes = {stem: scene for stem, _, scene in (line.partition(" ") for line in scene_lines)}
    for image_path, mask_path, split in track_progress(list_ade20k_files(root), "Converting images"):
        class_ids = read_index_image(mask_path)
        subset = _choose_ade20k_subset(class_ids, scenes.get(mask_path.stem, ""))
        if subset is None or (subset == "other" and split != "train"):
            continue
        yield _SourceSample(image_path, lookup_table[class_ids], split, subset)


def _choose_ade20k_subset(class_ids: NDArray[np.uint8], scene: str) -> str | None:
    """Stairs are rare, so they get a subset that a recipe can sample more often."""
    fractions = np.bincount(class_ids.ravel(), minlength=256) / class_ids.size

    def sum_fractions(ids: tuple[int, ...]) -> float:
        return float(fractions[list(ids)].sum())

    if sum_fractions(_ADE20K_STAIRS_IDS) > 0.015:
        return "stairs"
    if sum_fractions(_ADE20K_PAVED_IDS) > 0.05:
        return "street"
    is_public = sum_fractions(_ADE20K_OUTDOOR_IDS) > 0.1 or _ADE20K_PUBLIC_SCENE_PATTERN.search(scene) is not None
    is_public_floor = is_public and sum_fractions(_ADE20K_FLOOR_IDS) > 0.1
    is_park = sum_fractions(_ADE20K_UNPAVED_IDS) > 0.2 and sum_fractions(_ADE20K_SETTLEMENT_IDS) > 0.03
    return "other" if is_public_floor or is_park else None


def _read_cityscapes(root: Path) -> Iterator[_SourceSample]:
    lookup_table = _make_lookup_table(_CITYSCAPES_IDS, default_name=IGNORE_NAME)
    frames = list(iterate_cityscapes_files(root, "_gtFine_labelIds.png"))
    for image_path, mask_path, split in track_progress(frames, "Converting images"):
        yield _SourceSample(image_path, lookup_table[read_index_image(mask_path)], split)


MASK_FORMAT_READERS: dict[str, Callable[[Path], Iterator[_SourceSample]]] = {
    "ade20k": _read_ade20k,
    "cityscapes": _read_cityscapes,
}


def convert_mask_dataset(kind: str, source: Path, output_directory: Path) -> None:
    image_counts: Counter[tuple[str, str]] = Counter()
    with create_directory_atomically(output_directory) as directory:
        for sample in MASK_FORMAT_READERS[kind](source):
            _write_sample(sample, directory / sample.subset)
            image_counts[sample.subset, sample.split] += 1
        if not image_counts:
            raise UserError(f"{source} has no labelled image with ground to walk on. Unpack the dataset whole.")
        subsets = sorted({subset for subset, _ in image_counts})
        for subset in subsets:
            splits = {split: f"images/{split}" for name, split in sorted(image_counts) if name == subset}
            config = splits | {"names": dict(enumerate(_MASK_VALUE_NAMES))}
            (directory / subset / "data.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    for subset in subsets:
        counts = [f"{count} {split}" for (name, split), count in sorted(image_counts.items()) if name == subset]
        print(f"Wrote {output_directory / subset / 'data.yaml'}: {', '.join(counts)} images.")


def _make_lookup_table(ids_by_name: Mapping[str, tuple[int, ...]], default_name: str) -> NDArray[np.uint8]:
    """Return the mask value for each of a dataset's 256 possible class ids."""
    values = {name: value for value, name in enumerate(_MASK_VALUE_NAMES)} | {IGNORE_NAME: IGNORE_VALUE}
    lookup_table = np.full(256, values[default_name], np.uint8)
    for name, ids in ids_by_name.items():
        lookup_table[list(ids)] = values[name]
    return lookup_table


def _write_sample(sample: _SourceSample, directory: Path) -> None:
    """Large images are shrunk, since decoding them would dominate a training step."""
    image = read_image(sample.image_path)
    if image.shape[:2] != sample.mask.shape:
        raise UserError(f"{sample.image_path} and its mask differ in size. Download the dataset again.")
    image = resize_long_side(image, min(max(image.shape[:2]), _MAX_LONG_SIDE_PX))
    mask = resize_labels(sample.mask, (image.shape[1], image.shape[0]))
    for directory_name, suffix, pixels in (("images", ".jpg", image), (MASK_DIRECTORY_NAME, ".png", mask)):
        path = directory / directory_name / sample.split / f"{sample.image_path.stem}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cv2.imencode(suffix, pixels)[1].tobytes())
