"""Build a set of real signal heads from BDD100K: at night or, with --day, by day and at dusk.

    python -m wearable_models.crossing.night_heads BDD_IMAGES datasets/heads-night

The boxes in night_heads.csv and day_heads.csv are BDD100K's traffic lights (Yu et al.), in pixels. Their states are
model-labelled. "traffic light" is a box without a state: too small, seen from the side, or not examined. "other" is a
hard negative that an earlier model proposed. Those boxes are model-labelled, as are those of the heads that BDD100K
omits. A row without a label is an image without a box. A five-digit name is a BDD100K frame in `train_B` of
Sidhardha36/Day2Night-GAN.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from wearable.errors import UserError
from wearable_models.data.writer import create_dataset

LABELS = ("walk", "dont_walk", "vehicle", "traffic light", "other")
NIGHT_LABEL_PATH = Path(__file__).with_name("night_heads.csv")
DAY_LABEL_PATH = Path(__file__).with_name("day_heads.csv")
_IMAGE_SIZE = (1280, 720)
_SPLIT_BY_LAST_CHARACTER = {"0": "test", "1": "test", "2": "val"}


def build_dataset(image_directory: Path, output_directory: Path, label_path: Path = NIGHT_LABEL_PATH) -> int:
    """Copy the labelled images that are under `image_directory` into a YOLO layout. Return their number."""
    rows_by_name = defaultdict(list)
    with label_path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            rows_by_name[row["name"]].append(row)
    paths_by_name = {path.stem: path for path in image_directory.rglob("*.jpg") if path.stem in rows_by_name}
    if not paths_by_name:
        raise UserError(f"{image_directory} has none of the labelled images. Give BDD100K's validation images.")
    with create_dataset(output_directory, LABELS) as writer:
        for name, path in sorted(paths_by_name.items()):
            rows = [row for row in rows_by_name[name] if row["label"]]
            boxes_px = np.array([[int(row[key]) for key in ("x1", "y1", "x2", "y2")] for row in rows])
            writer.add_image(
                split=_SPLIT_BY_LAST_CHARACTER.get(name[-1], "train"),
                stem=name,
                suffix=path.suffix,
                encoded_image=path.read_bytes(),
                boxes=boxes_px.reshape(-1, 4) / np.tile(_IMAGE_SIZE, 2),
                labels=[row["label"] for row in rows],
            )
    return len(paths_by_name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build a set of real signal heads from BDD100K.")
    parser.add_argument("image_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--day", action="store_true", help="build the day and dusk set instead of the night set")
    arguments = parser.parse_args()
    selected_path = DAY_LABEL_PATH if arguments.day else NIGHT_LABEL_PATH
    try:
        print(f"Wrote {build_dataset(arguments.image_directory, arguments.output_directory, selected_path)} images.")
    except UserError as error:
        parser.error(str(error))
