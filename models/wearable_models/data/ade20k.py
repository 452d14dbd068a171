"""Locate ADE20K's files, and derive bench boxes from its masks."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from wearable.io.images import read_index_image
from wearable_models.data.source_formats import SourceAnnotation, glob_required

_BENCH_CLASS_ID = 70
_MIN_IMAGE_BENCH_AREA_PX = 300
_MIN_COMPONENT_AREA_PX = 60
_CLOSING_KERNEL = np.ones((5, 5), np.uint8)
"""Joins the slats and legs of one bench."""


def list_ade20k_files(root: Path) -> list[tuple[Path, Path, str]]:
    """Return each image path, mask path and split. Even-numbered validation images are val, and the others test."""
    files = []
    for mask_path in glob_required(root, "**/annotations/*/ADE_*.png", "annotations/training/ADE_*.png"):
        directory_name = mask_path.parent.name
        held_out_split = "val" if mask_path.stem[-1] in "02468" else "test"
        image_path = mask_path.parents[2] / "images" / directory_name / f"{mask_path.stem}.jpg"
        files.append((image_path, mask_path, "train" if directory_name == "training" else held_out_split))
    return files


def read_ade20k_benches(root: Path) -> Iterator[SourceAnnotation]:
    """Yield the images with benches. The masks have no instance ids, so touching benches share one box."""
    for image_path, mask_path, split in list_ade20k_files(root):
        is_bench = read_index_image(mask_path) == _BENCH_CLASS_ID
        if is_bench.sum() < _MIN_IMAGE_BENCH_AREA_PX:
            continue
        closed_mask = cv2.morphologyEx(is_bench.view(np.uint8), cv2.MORPH_CLOSE, _CLOSING_KERNEL)
        components = cv2.connectedComponentsWithStats(closed_mask)[2][1:].tolist()
        objects = [
            ("bench", (x, y, x + width, y + height))
            for x, y, width, height, area_px in components
            if area_px >= _MIN_COMPONENT_AREA_PX
        ]
        yield SourceAnnotation(image_path, objects, split, (is_bench.shape[1], is_bench.shape[0]))
