"""Write a new dataset in YOLO layout, atomically."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from wearable.errors import UserError
from wearable.io.files import wrap_write_errors
from wearable.messages import FloatArray
from wearable_models.data.dataset import SPLITS


def assign_split(index: int) -> str:
    """Return the split of item `index` in the HRBUST-LLPED paper's 5:1 scheme: every sixth item is held out."""
    return "val" if index % 6 == 5 else "train"


class DatasetWriter:
    def __init__(self, directory: Path, classes: Sequence[str]) -> None:
        self._directory = directory
        self.classes: list[str] = list(classes)
        """Grows as images with other classes are added."""
        self._stem_counts: Counter[str] = Counter()
        self.image_counts: Counter[str] = Counter()
        self.box_counts: Counter[str] = Counter()

    def add_image(
        self, split: str, stem: str, suffix: str, encoded_image: bytes, boxes: FloatArray, labels: Sequence[str]
    ) -> None:
        """`boxes` is (objects, 4): x1, y1, x2, y2, normalised to 0..1. `labels` has the class name of each."""
        self.classes += [name for name in dict.fromkeys(labels) if name not in self.classes]
        image_directory = self._directory / "images" / split
        label_directory = self._directory / "labels" / split
        if not self.image_counts[split]:
            image_directory.mkdir(parents=True)
            label_directory.mkdir(parents=True)
        stem = self._reserve_unique_stem(stem)
        rows = [
            f"{self.classes.index(name)} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
            for name, (x1, y1, x2, y2) in zip(labels, boxes.tolist(), strict=True)
        ]
        (image_directory / f"{stem}{suffix}").write_bytes(encoded_image)
        (label_directory / f"{stem}.txt").write_text("".join(rows))
        self.image_counts[split] += 1
        self.box_counts[split] += len(boxes)

    def _reserve_unique_stem(self, stem: str) -> str:
        """Return a stem that is not hidden, and unused even on a case-insensitive file system."""
        stem = stem.lstrip(".")
        while self._stem_counts[stem.casefold()] or stem.casefold() == "classes":
            self._stem_counts[stem.casefold()] += 1
            stem = f"{stem}-{self._stem_counts[stem.casefold()]}"
        self._stem_counts[stem.casefold()] += 1
        return stem


@contextmanager
def create_directory_atomically(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, which becomes `output_directory` only if the block succeeds."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise UserError(f"{output_directory} already exists, and may hold corrected labels. Choose a new --out.")
    target = output_directory.resolve()
    temporary_directory = target.with_name(f"{target.name}.part{os.getpid()}")
    try:
        with wrap_write_errors(output_directory):
            temporary_directory.mkdir(parents=True)
            yield temporary_directory
            temporary_directory.replace(target)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


@contextmanager
def create_dataset(output_directory: Path, classes: Sequence[str] = ()) -> Iterator[DatasetWriter]:
    """Yield a writer. `output_directory` is created only if the block succeeds."""
    with create_directory_atomically(output_directory) as temporary_directory:
        writer = DatasetWriter(temporary_directory, classes)
        yield writer
        splits = [split for split in SPLITS if writer.image_counts[split]]
        config = {split: f"images/{split}" for split in splits} | {"names": dict(enumerate(writer.classes))}
        class_list = "".join(f"{name}\n" for name in writer.classes)
        for split in splits:  # labelImg expects this file beside the labels
            (temporary_directory / "labels" / split / "classes.txt").write_text(class_list, encoding="utf-8")
        (temporary_directory / "data.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    for split in splits:
        print(f"{split}: {writer.image_counts[split]} images, {writer.box_counts[split]} boxes.")
    print(f"Classes: {', '.join(writer.classes)}.")
    print(f"Wrote {output_directory / 'data.yaml'}.")
