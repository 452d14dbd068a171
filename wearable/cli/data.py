"""`wearable data keyframes`, `wearable data convert` and `wearable data stats`."""

import argparse
from pathlib import Path

from wearable.cli.options import (
    MODEL_HELP,
    Subparsers,
    add_subcommand,
    make_range_parser,
    parse_name_or_path,
    parse_path,
    parse_score,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="TOOL")
    _add_keyframes_command(subparsers)
    _add_convert_command(subparsers)
    _add_stats_command(subparsers)


def _add_keyframes_command(subparsers: Subparsers) -> None:
    handler = "wearable_models.data.keyframes:extract_keyframes"
    add_argument = add_subcommand(subparsers, "keyframes", handler, "pre-label frames of videos").add_argument
    add_argument("videos", nargs="+", type=parse_path, metavar="VIDEO")
    add_argument("--out", type=parse_path, required=True, metavar="DIRECTORY", help="a new directory for the dataset")
    add_argument(
        "--every",
        dest="every_s",
        type=make_range_parser(float, 0.1, 3600),
        default=3.0,
        metavar="SECONDS",
        help="the interval between frames (3)",
    )
    add_argument("--denoise", dest="method", choices=("aligned", "average", "off"), default="aligned", help="(aligned)")
    add_argument(
        "--split-by",
        choices=("time", "video", "frame"),
        default="time",
        help="hold out the last sixth of the time, every sixth video, or as in the paper every sixth frame (time)",
    )
    add_argument("--model", type=parse_name_or_path, default="lowlight", help=MODEL_HELP)
    add_argument("--conf", type=parse_score, default=0.3, help="the lowest score of a pre-label (0.3)")
    add_argument("--keep-empty", action="store_true", default=True, help=argparse.SUPPRESS)
    add_argument(
        "--drop-empty", dest="keep_empty", action="store_false", help="drop frames in which the model finds nobody"
    )


def _add_convert_command(subparsers: Subparsers) -> None:
    handler = "wearable_models.data.convert:convert_dataset"
    add_argument = add_subcommand(
        subparsers, "convert", handler, "convert a public dataset to YOLO layout"
    ).add_argument
    box_formats = (
        "kitti",
        "kaist",
        "llvip",
        "tju",
        "bdd100k-night",
        "bdd100k-day",
        "cityscapes-boxes",
        "ade20k-benches",
        "voc",
        "coco",
        "yolo",
    )
    add_argument("kind", choices=(*box_formats, "ade20k", "cityscapes"), help="the last two give walkway masks")
    add_argument("source", type=parse_path, metavar="DIRECTORY", help="the dataset as it was downloaded and unpacked")
    add_argument("--out", type=parse_path, required=True, metavar="DIRECTORY", help="a new directory for the dataset")
    add_argument(
        "--keep",
        action="append",
        metavar="CLASS",
        help="a class to keep, OLD=NEW to rename it, or all; may be repeated (person)",
    )


def _add_stats_command(subparsers: Subparsers) -> None:
    handler = "wearable_models.data.stats:report_statistics"
    add_argument = add_subcommand(subparsers, "stats", handler, "tabulate and plot box sizes and density").add_argument
    add_argument("sets", nargs="+", type=parse_path, metavar="DATA.yaml")
    add_argument("--label", help="count only this class; all by default")
    add_argument(
        "--out", type=parse_path, default=Path("runs/stats"), metavar="DIRECTORY", help="for the plots (runs/stats)"
    )
