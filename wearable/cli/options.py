"""Argument types and options that several commands share."""

import argparse
import math
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wearable.io.files import expand_path

type Subparsers = argparse._SubParsersAction[Any]
MODEL_HELP = "lowlight, thermal, or an ONNX file from wearable export"
COUNTRY_HELP = "a code such as GB, or a name: it selects how signals change, and US speaks in feet"


def add_subcommand(subparsers: Subparsers, name: str, handler: str, summary: str) -> argparse.ArgumentParser:
    """Add a command that calls `handler`, a "module:function" string, with its arguments as keywords."""
    parser: argparse.ArgumentParser = subparsers.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler)
    return parser


def make_range_parser(number_type: Callable[[str], float], minimum: float, maximum: float) -> Callable[[str], float]:
    """Return an argparse `type` for an int or a float from `minimum` to `maximum` inclusive."""

    def parse_number(text: str) -> float:
        try:
            value = number_type(text)
        except ValueError:
            value = math.nan
        if not minimum <= value <= maximum:
            type_name = "whole number" if number_type is int else "number"
            raise argparse.ArgumentTypeError(f"{text} is not a {type_name} from {minimum:g} to {maximum:g}")
        return value

    return parse_number


parse_thread_count = make_range_parser(int, 1, 64)
parse_seed = make_range_parser(int, 0, 2**31)
parse_score = make_range_parser(float, 0, 1)


def parse_path(text: str) -> Path:
    """Expand ~, which the shell leaves as it is in --option=~/file."""
    return expand_path(text)


def parse_name_or_path(text: str) -> str:
    """Expand ~ in a value that is either a shipped model's name or a path."""
    return str(expand_path(text)) if text.startswith("~") else text


def add_config_option(parser: argparse.ArgumentParser) -> None:
    help_text = "the settings file, in place of $XDG_CONFIG_HOME/wearable/settings.toml"
    parser.add_argument("--config", type=parse_path, metavar="FILE.toml", help=help_text)


def add_mute_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mute", action="store_true", help="do not use the audio device")


def add_events_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--events", type=parse_path, metavar="FILE.jsonl", help="write one line for each cue")


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    add_events_option(parser)
    parser.add_argument("--audio", type=parse_path, metavar="FILE.wav", help="write what the wearer hears")
    parser.add_argument("--video", type=parse_path, metavar="FILE.mp4", help="write annotated video with its audio")


parse_input_size = make_range_parser(int, 32, 4096)


def make_api_handler(target: str) -> Callable[..., None]:
    """Return a handler for the Python API function "module:name", whose result is not an exit status."""

    def call_api_function(**arguments: object) -> None:
        pkgutil.resolve_name(target)(**arguments)

    return call_api_function
