"""The table of commands, and the argument parser that imports a command's module only when that command is chosen.

A command's module defines `add_arguments(parser)`, which also sets the default `handler`: a function, or a
"module:function" string for code that needs an optional extra. `wearable --help` imports no command module, and so
no NumPy, OpenCV or torch.
"""

import argparse
import importlib
from collections.abc import Generator
from contextlib import contextmanager
from importlib import metadata
from typing import Any, NamedTuple, NoReturn

from wearable.errors import UserError, describe_error, describe_extra_install


class Command(NamedTuple):
    module: str
    """Relative to this package."""
    summary: str
    extra: str | None = None
    """The optional dependency group that it needs."""
    is_listed: bool = True
    is_long_running: bool = False
    """Whether its output is written in the background, so that a full or closed pipe cannot stop it."""


COMMANDS = {
    "demo": Command("demo", "guide through a rendered night street; writes demo.mp4", is_long_running=True),
    "run": Command("run", "guide from a camera, a video or a directory of frames", is_long_running=True),
    "detect": Command("detect", "list what the detector finds in images"),
    "tutorial": Command("tutorial", "play and name every sound and vibration", is_long_running=True),
    "doctor": Command("doctor", "check the device aloud, and save the settings", is_long_running=True),
    "service": Command("service", "write a systemd unit that starts wearable run at boot", is_long_running=True),
    "replay": Command("replay", "run guidance again on a flight log", is_long_running=True),
    "voice": Command("voice", "make a voice pack in any voice, speech rate and language", extra="piper"),
    "data": Command("data", "make and describe datasets", extra="train"),
    "train": Command("train", "train a model; repeat the command to resume", extra="train", is_long_running=True),
    "eval": Command("evaluate", "score a checkpoint or an ONNX file on a dataset", extra="train"),
    "explain": Command("explain", "draw heat maps of the pixels that a detector used", extra="train"),
    "export": Command("export", "convert a checkpoint to an ONNX file for the device", extra="train"),
    "deploy": Command("deploy", "install a model on a device or in a directory, or roll it back", extra="train"),
    "receive": Command("receive", "the device's end of wearable deploy", is_listed=False),
    "roadside": Command(
        "roadside", "ask a traffic signal for longer green while people are still crossing", is_long_running=True
    ),
    "bench": Command("bench", "measure the figures that the docs quote", extra="bench"),
}


class CommandParser(argparse.ArgumentParser):
    """Raises `UserError` in place of printing usage, and adds a command's arguments on first use."""

    def __init__(self, command_name: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._pending_command_name = command_name

    def load_arguments(self) -> None:
        if name := self._pending_command_name:
            self._pending_command_name = None
            with explain_import_errors(name):
                importlib.import_module(f"wearable.cli.{COMMANDS[name].module}").add_arguments(self)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.load_arguments()
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def build_parser() -> CommandParser:
    parser = CommandParser(
        prog="wearable", description="A night-time walking assistant: camera in, speech and vibration out."
    )
    parser.add_argument("--version", action="version", version=metadata.version("wearable"))
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        if command.is_listed:
            subparsers.add_parser(name, command_name=name, description=command.summary, help=command.summary)
        else:
            subparsers.add_parser(name, command_name=name, description=command.summary)
    return parser


@contextmanager
def explain_import_errors(command_name: str) -> Generator[None]:
    """Convert a missing system library, or a missing package of the command's extra, to a `UserError`."""
    try:
        yield
    except ImportError as error:
        if "libGL" in str(error) or "libg" in str(error):
            raise UserError(f"OpenCV cannot load: {describe_error(error)}. Install libgl1 and libglib2.0-0.") from error
        extra = COMMANDS[command_name].extra
        if extra is None or not isinstance(error, ModuleNotFoundError):
            raise
        remedy = describe_extra_install(extra)
        raise UserError(f"wearable {command_name} needs {error.name}, which is not installed. {remedy}") from error
