"""The `wearable` command: dispatch to a handler, and convert errors to one line and an exit status."""

import io
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TextIO

from wearable.cli.parser import COMMANDS, build_parser, explain_import_errors
from wearable.errors import EXIT_USAGE_ERROR, UserError, describe_error
from wearable.io.console import buffer_console
from wearable.runtime.stop_signals import unwind_on_termination

log = logging.getLogger("wearable")
_EXIT_INTERRUPTED = 128 + signal.SIGINT
_EXIT_BROKEN_PIPE = 141


class _StderrHandler(logging.StreamHandler[TextIO]):
    """Logs to whatever `sys.stderr` is at the time, since `buffer_console` replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


def main(argv: Sequence[str] | None = None) -> int:
    _configure_output()
    try:
        with unwind_on_termination():
            return _call_and_report_errors(partial(_dispatch_command, argv))
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED


def _configure_output() -> None:
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter("wearable: %(message)s"))
    log.handlers = [handler]
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file name may be outside the terminal's encoding.


def _call_and_report_errors(function: Callable[[], int]) -> int:
    try:
        return function()
    except UserError as error:
        log.error("%s", " ".join(str(error).splitlines()))
    except BrokenPipeError:
        # Otherwise the interpreter reports the same error again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except OSError as error:
        log.error("Cannot use %s: %s. Check the path and the disk.", error.filename or "a file", describe_error(error))
    return EXIT_USAGE_ERROR


def _dispatch_command(argv: Sequence[str] | None) -> int:
    """Call the chosen command's handler with the parsed arguments as keywords. A result of None is exit status 0."""
    arguments = vars(build_parser().parse_args(argv))
    command_name = arguments.pop("command")
    handler = arguments.pop("handler")

    def call_handler() -> int:
        with explain_import_errors(command_name):
            function = pkgutil.resolve_name(handler) if isinstance(handler, str) else handler
            return int(function(**arguments) or 0)

    if not COMMANDS[command_name].is_long_running:
        return call_handler()
    with buffer_console():
        return _call_and_report_errors(call_handler)  # An error message must not block on a full pipe either.
