"""Handlers for the signals that ask the process to stop."""

import signal
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from wearable.io.console import enable_realtime_mode

_TERMINATION_SIGNAL_NAMES = ("SIGTERM", "SIGHUP", "SIGQUIT")


class _Terminated(BaseException):
    """Like KeyboardInterrupt, for the other stop signals."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextmanager
def handle_stop_signals(extra_signal_names: Sequence[str] = ()) -> Generator[threading.Event]:
    """Yield an event that Ctrl-C or a termination signal sets, for a real-time loop that shuts down by itself.

    Such a loop must exit promptly once asked, so the console no longer waits for a stalled reader at exit.
    """
    enable_realtime_mode()
    stop_event = threading.Event()
    with _install_handler(("SIGINT", *_TERMINATION_SIGNAL_NAMES, *extra_signal_names), lambda _: stop_event.set()):
        yield stop_event


@contextmanager
def unwind_on_termination() -> Generator[None]:
    """On a termination signal, unwind the block, which removes its temporary files, and then die of that signal."""

    def raise_terminated(signal_number: int) -> NoReturn:
        raise _Terminated(signal_number)

    try:
        with _install_handler(_TERMINATION_SIGNAL_NAMES, raise_terminated):
            yield
    except _Terminated as termination:
        signal.raise_signal(termination.signal_number)
        raise SystemExit(128 + termination.signal_number) from None  # the previous handler did not end the process


@contextmanager
def _install_handler(signal_names: Sequence[str], handler: Callable[[int], None]) -> Generator[None]:
    """Skip signals that the platform lacks, and those that are ignored, as SIGHUP is under nohup."""
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # only that thread may set a handler
        for name in signal_names:
            number = getattr(signal, name, None)
            if number is not None and signal.getsignal(number) != signal.SIG_IGN:
                previous_handlers[number] = signal.signal(number, lambda received, _: handler(received))
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
