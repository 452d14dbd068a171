"""Matplotlib charts for training, evaluation and the data tools."""

import csv
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from wearable.io.files import atomic_write, read_text, wrap_write_errors
from wearable.io.outputs import DRAWN_IMAGE_TAG, PNG_IMAGE, TRAINING_CURVES, OutputKind, check_outputs
from wearable.messages import FloatArray
from wearable_models.data.dataset import LabelledImage
from wearable_models.evaluation.scoring import BACKGROUND, ClassMetrics, MatchResult

_ERROR_COLOURS = {"false_negative": "lime", "false_positive": "red", "mislocalized": "orange"}
_MAX_ANNOTATED_CLASS_COUNT = 20
_ROWS_PER_ERROR_KIND = 2
_ERROR_SHEET_COLUMNS = 8


@contextmanager
def create_figure(
    path: Path,
    row_count: int,
    column_count: int,
    panel_inches: tuple[float, float] = (4.4, 3.4),
    kind: OutputKind = PNG_IMAGE,
) -> Iterator[list[Axes]]:
    """Yield a grid of axes in row-major order, and save the figure to `path` as PNG when the block ends."""
    check_outputs([(path, kind)])
    # Users' names are drawn literally, even with dollar signs, and glyphs that the font lacks raise no warning.
    with mpl.rc_context({"text.parse_math": False}), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = Figure((panel_inches[0] * column_count, panel_inches[1] * row_count), layout="constrained")
        yield list(figure.subplots(row_count, column_count, squeeze=False).flat)
        with atomic_write(path) as temporary_path, wrap_write_errors(path):
            figure.savefig(temporary_path, format="png", metadata={"Comment": DRAWN_IMAGE_TAG})


def plot_lines(
    axes: Axes, x: Sequence[float], series: Mapping[str, Sequence[float]], x_label: str, y_label: str
) -> None:
    for (name, y), marker in zip(series.items(), cycle("os^vD<>")):
        axes.plot(x, y, marker=marker, markersize=3, label=name)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    axes.legend()


def plot_bars(axes: Axes, categories: Sequence[str], series: Mapping[str, Sequence[float]], y_label: str) -> None:
    bar_width = 0.8 / len(series)
    for index, (name, heights) in enumerate(series.items()):
        positions = np.arange(len(categories)) - 0.4 + (index + 0.5) * bar_width
        axes.bar(positions, heights, bar_width, label=name[-40:].lstrip("_"))
    axes.set_xticks(range(len(categories)), categories)
    axes.set_ylabel(y_label)
    axes.legend(fontsize=7)


def plot_training_curves(results_path: Path, path: Path) -> None:
    # An epoch that was interrupted before its checkpoint appears twice. The later row takes precedence.
    rows = {float(row["epoch"]): row for row in csv.DictReader(read_text(results_path).splitlines())}
    columns = {name: [float(row[name]) for row in rows.values()] for name in next(iter(rows.values()))}
    losses = {name.removeprefix("train/"): values for name, values in columns.items() if name.startswith("train/")}
    ap50_by_epoch = {epoch: ap50 for epoch, ap50 in zip(rows, columns["metrics/AP50"], strict=True) if ap50 >= 0}
    with create_figure(path, 1, 2, kind=TRAINING_CURVES) as (loss_axes, accuracy_axes):
        plot_lines(loss_axes, list(rows), losses, "epoch", "training loss")
        plot_lines(accuracy_axes, list(ap50_by_epoch), {"val": list(ap50_by_epoch.values())}, "epoch", "AP50")


def plot_resolution_sweep(rows_by_size: Mapping[int, Mapping[str, float]], path: Path) -> Path:
    accuracy = {key: [row[key] for row in rows_by_size.values()] for key in ("AP50", "AP")}
    latencies_ms = [row["ms"] for row in rows_by_size.values()]
    with create_figure(path, 1, 2) as (size_axes, latency_axes):
        plot_lines(size_axes, list(rows_by_size), accuracy, "input size, px", "%, mean over the classes")
        plot_lines(latency_axes, latencies_ms, accuracy, "ms per image", "%")
    return path


def plot_precision_recall_curves(metrics_by_class: Mapping[str, ClassMetrics], path: Path) -> Path:
    with create_figure(path, 1, 1, (6.4, 4.8)) as (axes,):
        for (name, metrics), line_style in zip(metrics_by_class.items(), cycle(("-", "--", ":", "-."))):
            recalls = np.linspace(0, 1, len(metrics.precision_curve))
            label = f"{name.lstrip('_')} {metrics.average_precisions['AP50']:.1f}"
            axes.plot(recalls, metrics.precision_curve, line_style, label=label)
        axes.set(xlabel="recall", ylabel="precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        if len(metrics_by_class) <= _MAX_ANNOTATED_CLASS_COUNT:
            axes.legend(title="AP50", fontsize=8)
    return path


def plot_confusion_matrix(confusions: Mapping[str, Mapping[str, int]], path: Path) -> Path:
    """`confusions` gives the count for each true class and predicted class."""
    predicted_names = (name for row in confusions.values() for name in row)
    names = sorted({*confusions, *predicted_names}, key=lambda name: (name == BACKGROUND, name))
    counts = np.array([[confusions.get(true, {}).get(predicted, 0) for true in names] for predicted in names])
    fractions: FloatArray = counts / counts.sum(axis=0).clip(1)
    side_inches = min(3.5 + 0.35 * len(names), 20)
    with create_figure(path, 1, 1, (side_inches, side_inches)) as (axes,):
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="true class", ylabel="predicted class")
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), color=colour, ha="center", va="center", size=8)
    return path


def plot_error_sheet(
    matches_by_class: Mapping[str, Sequence[MatchResult]], samples: Sequence[LabelledImage], path: Path
) -> Path:
    """Draw the tallest false negatives, and the false positives and localisation errors with the highest scores."""
    tiles_per_kind = _ROWS_PER_ERROR_KIND * _ERROR_SHEET_COLUMNS
    named_matches = [(name, match) for name, matches in matches_by_class.items() for match in matches]
    with create_figure(path, _ROWS_PER_ERROR_KIND * len(_ERROR_COLOURS), _ERROR_SHEET_COLUMNS, (1.8, 2.0)) as tiles:
        for axes in tiles:
            axes.set_axis_off()
        for kind_index, (kind, colour) in enumerate(_ERROR_COLOURS.items()):
            errors = [(name, match) for name, match in named_matches if match.kind == kind]
            errors.sort(key=lambda error: -_get_error_severity(error[1]))
            for axes, (name, match) in zip(tiles[kind_index * tiles_per_kind :], errors[:tiles_per_kind], strict=False):
                sample = samples[match.image_index]
                _draw_error_tile(axes, sample, match, colour)
                axes.set_title(f"{kind.replace('_', ' ')}: {name} {match.score:.2f}\n{sample.path.name[-26:]}", size=7)
    return path


def _get_error_severity(match: MatchResult) -> float:
    return float(match.box[3] - match.box[1]) if match.kind == "false_negative" else match.score


def _draw_error_tile(axes: Axes, sample: LabelledImage, match: MatchResult, colour: str) -> None:
    top_left = match.box[:2]
    box_size = match.box[2:] - match.box[:2]
    radius = max(0.8 * float(box_size.max()), 24.0)
    (x1, y1), (x2, y2) = (top_left + box_size / 2 + np.array([[-radius], [radius]])).clip(0).astype(int)
    axes.imshow(sample.read_image()[y1:y2, x1:x2, ::-1].copy())
    axes.add_patch(Rectangle((top_left[0] - x1, top_left[1] - y1), box_size[0], box_size[1], fill=False, color=colour))
