"""`wearable eval`."""

import argparse
from pathlib import Path

from wearable.cli.options import (
    make_api_handler,
    make_range_parser,
    parse_input_size,
    parse_name_or_path,
    parse_path,
    parse_score,
    parse_thread_count,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=make_api_handler("wearable_models.evaluation.evaluate:evaluate_model"))
    add_argument = parser.add_argument
    add_argument(
        "model",
        nargs="?",
        type=parse_name_or_path,
        default="lowlight",
        metavar="MODEL",
        help="lowlight, thermal, walkway, a checkpoint or an ONNX file",
    )
    add_argument("--data", type=parse_path, required=True, metavar="DATA.yaml")
    add_argument("--split", choices=("train", "val", "test"), default="val", help="(val)")
    add_argument(
        "--conf", type=parse_score, default=0.3, help="the threshold for MR, FDR, ILR and the confusion matrix (0.3)"
    )
    add_argument("--imgsz", "--size", type=parse_input_size, metavar="PX", help="the input's longer side (the model's)")
    add_argument(
        "--min-height", type=make_range_parser(float, 0, 10_000), default=0, metavar="PX", help="ignore shorter boxes"
    )
    add_argument("--sweep", action="store_true", help="also score and plot every size from 256 to 1280")
    add_argument(
        "--out", type=parse_path, default=Path("runs/eval"), metavar="DIRECTORY", help="for the plots (runs/eval)"
    )
    add_argument("--threads", type=parse_thread_count, default=1, help="CPU threads (1)")
    add_argument("--json", dest="as_json", action="store_true", help="print the figures as JSON")
