"""`wearable explain`."""

import argparse
from pathlib import Path

from wearable.cli.options import make_range_parser, parse_name_or_path, parse_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler="wearable_models.evaluation.explain:explain_detections")
    add_argument = parser.add_argument
    add_argument("paths", nargs="+", type=parse_path, metavar="IMAGE_OR_DIRECTORY")
    add_argument(
        "--model",
        dest="model_name",
        type=parse_name_or_path,
        default="lowlight",
        metavar="MODEL",
        help="lowlight, thermal or a checkpoint",
    )
    add_argument("--label", metavar="CLASS", help="explain only this class; all by default")
    add_argument(
        "--conf", type=make_range_parser(float, 0.001, 1), default=0.3, help="the lowest score to explain (0.3)"
    )
    add_argument(
        "--layer",
        dest="layers",
        type=make_range_parser(int, 0, 99),
        action="append",
        metavar="N",
        help="a layer's index; may be repeated (the three that feed the head)",
    )
    add_argument(
        "--out", type=parse_path, default=Path("runs/explain"), metavar="DIRECTORY", help="for the maps (runs/explain)"
    )
