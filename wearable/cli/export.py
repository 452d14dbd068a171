"""`wearable export`."""

import argparse

from wearable.cli.options import make_api_handler, parse_input_size, parse_name_or_path, parse_path

EXPORT_HANDLER = "wearable_export.export:export_model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=make_api_handler(EXPORT_HANDLER))
    add_argument = parser.add_argument
    add_argument(
        "weights",
        type=parse_name_or_path,
        metavar="CHECKPOINT",
        help="a checkpoint, or lowlight, thermal, signals, crosswalk or walkway",
    )
    add_argument("--out", type=parse_path, required=True, metavar="FILE.onnx")
    add_argument("--data", type=parse_path, help="a data.yaml, or a directory of images, to calibrate and verify on")
    add_argument("--fp32", action="store_true", help="do not quantise to INT8")
    add_detector_options(parser)


def add_detector_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `wearable deploy` shares."""
    add_argument = parser.add_argument
    add_argument("--imgsz", type=parse_input_size, metavar="PX", help="the input's longer side (the checkpoint's)")
    add_argument("--voice", help="speaks the names of added classes: a system voice, or a Piper voice's .onnx file")
    add_argument(
        "--allow-regression",
        action="store_true",
        help="accept a model that misses people, vehicles or obstacles which the shipped one finds",
    )
