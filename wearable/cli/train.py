"""`wearable train`."""

import argparse
from pathlib import Path

from wearable.cli.options import (
    make_api_handler,
    make_range_parser,
    parse_input_size,
    parse_name_or_path,
    parse_path,
    parse_thread_count,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=make_api_handler("wearable_models.training.train:train_model"))
    add_argument = parser.add_argument
    add_argument(
        "recipe",
        nargs="?",
        type=parse_name_or_path,
        default="finetune",
        metavar="RECIPE",
        help="finetune, paper, walkway or another shipped recipe, or a file",
    )
    add_argument(
        "--data", type=parse_path, action="append", metavar="DATA.yaml", help="a YOLO dataset; may be repeated"
    )
    add_argument(
        "--model",
        metavar="NAME",
        help="a published architecture: yolov8n, yolov5s-o, yolo-thermal-l and others",
    )
    add_argument(
        "--weights", type=parse_name_or_path, help="the checkpoint to start from, or none; the recipe has a default"
    )
    add_argument(
        "--teacher",
        type=parse_name_or_path,
        metavar="WEIGHTS",
        help="distil from this, not from --weights; for walkway, also facebook/dinov2-small",
    )
    add_argument("--from-stage", metavar="NAME", help="skip the recipe's earlier stages; --weights starts this one")
    add_argument(
        "--leave-out",
        type=parse_path,
        action="append",
        metavar="DATASET",
        help="train without this dataset of the recipe, to measure the transfer to it; may be repeated",
    )
    add_argument("--resume", action="store_true", help="continue the run in --out with the recipe that it stored")
    add_argument(
        "--out", type=parse_path, default=Path("runs/train"), metavar="DIRECTORY", help="for the results (runs/train)"
    )
    add_argument("--epochs", type=make_range_parser(int, 1, 100_000), help="in place of the recipe's")
    add_argument("--batch", type=make_range_parser(int, 2, 4096), help="in place of the recipe's")
    add_argument(
        "--imgsz", type=parse_input_size, metavar="PX", help="the input's longer side; crops scale with it (640)"
    )
    add_argument(
        "--lr", "--lr0", type=make_range_parser(float, 1e-8, 1), help="the learning rate, in place of the recipe's"
    )
    add_argument("--unfreeze", action="store_true", help="train all weights, also when the data adds a class")
    add_argument("--device", default="cpu", help="cpu, the index of a GPU, or several as 0,1")
    add_argument("--threads", type=parse_thread_count, help="CPU threads (all but one)")
