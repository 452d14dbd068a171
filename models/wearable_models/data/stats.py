"""`wearable data stats`: the HRBUST-LLPED paper's Table 1, and its plots of box position, size and density."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wearable.class_definitions import normalize_class_name
from wearable.errors import UserError
from wearable.io.files import make_directory
from wearable.io.images import read_image_size
from wearable.io.outputs import PNG_IMAGE, check_outputs
from wearable.messages import FloatArray
from wearable_models import plots
from wearable_models.data.dataset import SPLITS, DetectionDataset, load_dataset
from wearable_models.progress import track_progress

_AREA_BIN_LIMITS_PX = {"small": 32**2, "medium": 96**2, "large": np.inf}
"""COCO's size categories, each with its exclusive upper limit of box area."""
_DENSITY_BIN_LIMITS = {"0 to 5": 6, "6 to 10": 11, "11 or more": np.inf}


@dataclass(frozen=True)
class DatasetStatistics:
    resolution_counts: Counter[tuple[int, int]]
    boxes: FloatArray
    """(objects, 4): x1, y1, x2, y2, normalised to 0..1."""
    box_counts_by_size: dict[str, int]
    image_counts_by_density: dict[str, int]

    def format_lines(self) -> Iterator[str]:
        image_count = self.resolution_counts.total()
        resolutions = sorted(self.resolution_counts, key=lambda size: size[0] * size[1])
        extremes = dict.fromkeys(f"{width}x{height}" for width, height in (resolutions[0], resolutions[-1]))
        yield (
            f"{image_count} images of {' to '.join(extremes)}, {len(self.boxes)} boxes, "
            f"{len(self.boxes) / image_count:.2f} per image."
        )
        yield f"  Boxes by size. {_format_histogram(self.box_counts_by_size)}."
        yield f"  Images by number of boxes. {_format_histogram(self.image_counts_by_density)}."


def compute_statistics(dataset: DetectionDataset, class_name: str | None) -> DatasetStatistics:
    """Count the boxes of `class_name`, or of all classes if it is None."""
    image_sizes = [read_image_size(sample.path) for sample in track_progress(dataset.samples, "Reading images")]
    boxes_by_image = [
        sample.boxes[[class_name in (None, label) for label in sample.labels]] for sample in dataset.samples
    ]
    areas = [
        ((boxes[:, 2:] - boxes[:, :2]) * image_size).prod(axis=1)
        for boxes, image_size in zip(boxes_by_image, image_sizes, strict=True)
    ]
    box_counts = np.array([len(boxes) for boxes in boxes_by_image], float)
    return DatasetStatistics(
        resolution_counts=Counter(image_sizes),
        boxes=np.concatenate(boxes_by_image),
        box_counts_by_size=_compute_histogram(np.concatenate(areas), _AREA_BIN_LIMITS_PX),
        image_counts_by_density=_compute_histogram(box_counts, _DENSITY_BIN_LIMITS),
    )


def report_statistics(sets: list[Path], label: str | None, out: Path) -> None:
    class_name = normalize_class_name(label) if label else None
    plot_path = out / "stats.png"
    statistics_by_name = {}
    for path in sets:
        datasets = {split: load_dataset(path, split, required=False) for split in SPLITS}
        datasets = {split: dataset for split, dataset in datasets.items() if dataset.samples}
        if not datasets:
            raise UserError(f"{path} has no train, val or test entry. Add one that names the directory of images.")
        for split, dataset in datasets.items():
            if class_name and class_name not in dataset.classes:
                raise UserError(f"{path} has no class '{class_name}'. Give one of: {', '.join(dataset.classes)}.")
            check_outputs([(plot_path, PNG_IMAGE)], dataset.list_image_directories())
            statistics_by_name[f"{path}, {split}"] = compute_statistics(dataset, class_name)
    for name, statistics in statistics_by_name.items():
        print(f"{name}:", "\n".join(statistics.format_lines()))
    make_directory(out)
    _plot_statistics(statistics_by_name, plot_path)
    print(f"Wrote {plot_path}.")


def _plot_statistics(statistics_by_name: dict[str, DatasetStatistics], path: Path) -> None:
    items = statistics_by_name.items()
    size_series = {name: _to_percentages(statistics.box_counts_by_size) for name, statistics in items}
    density_series = {name: _to_percentages(statistics.image_counts_by_density) for name, statistics in items}
    boxes = np.concatenate([statistics.boxes for statistics in statistics_by_name.values()])
    with plots.create_figure(path, 2, 2, (5.5, 4.2)) as (size_axes, density_axes, centre_axes, extent_axes):
        plots.plot_bars(size_axes, [*_AREA_BIN_LIMITS_PX], size_series, "% of boxes")
        plots.plot_bars(density_axes, [*_DENSITY_BIN_LIMITS], density_series, "% of images")
        density_axes.set_xlabel("boxes in the image")
        for axes, points, x_label, y_label in (
            (centre_axes, (boxes[:, :2] + boxes[:, 2:]) / 2, "centre x", "centre y"),
            (extent_axes, boxes[:, 2:] - boxes[:, :2], "width", "height"),
        ):
            axes.hist2d(points[:, 0], points[:, 1], bins=40, range=((0, 1), (0, 1)), cmap="Blues")
            axes.set(xlabel=x_label, ylabel=y_label)
        centre_axes.invert_yaxis()


def _compute_histogram(values: FloatArray, upper_limits: dict[str, float]) -> dict[str, int]:
    counts, _ = np.histogram(values.round(2), [0, *upper_limits.values()])
    return dict(zip(upper_limits, counts.tolist(), strict=True))


def _to_percentages(histogram: dict[str, int]) -> list[float]:
    return [100 * count / max(sum(histogram.values()), 1) for count in histogram.values()]


def _format_histogram(histogram: dict[str, int]) -> str:
    bins = zip(histogram.items(), _to_percentages(histogram), strict=True)
    return ", ".join(f"{name}: {count} ({percentage:.0f}%)" for (name, count), percentage in bins)
