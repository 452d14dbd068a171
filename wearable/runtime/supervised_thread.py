"""A thread that is replaced when its job fails or misses a deadline."""

import logging
import math
import threading
import time
from collections.abc import Callable

from wearable.devices.backoff import ExponentialBackoff
from wearable.errors import UserError, describe_error

log = logging.getLogger(__name__)
MAX_HUNG_THREADS = 8
"""A hung thread cannot be killed, and keeps its memory. With this many, only a new process recovers."""


class JobAttempt:
    """One run of a supervised job."""

    def __init__(self) -> None:
        self.cancel_event = threading.Event()
        """Once set, the job must return and publish nothing more."""
        self.deadline = math.inf
        """By `time.monotonic`."""

    @property
    def is_cancelled(self) -> bool:
        return self.cancel_event.is_set()

    def set_timeout(self, timeout_s: float) -> None:
        """The attempt is cancelled as hung unless this is called again within `timeout_s`."""
        self.deadline = time.monotonic() + timeout_s


class SupervisedThread:
    """Run `job` on a daemon thread, and start it again on a new thread if it hangs.

    With `restart_on_exit`, a job that returns or raises is restarted too, with exponential backoff.
    """

    def __init__(self, name: str, job: Callable[[JobAttempt], None], restart_on_exit: bool) -> None:
        self._name = name
        self._job = job
        self._restart_on_exit = restart_on_exit
        self._backoff = ExponentialBackoff()
        self._hung_threads: list[threading.Thread] = []
        self._has_logged_failure = False
        self.error: Exception | None = None
        """The permanent failure, after which the job is not restarted."""
        self._start_attempt(delay_s=0)

    @property
    def has_ended(self) -> bool:
        if self.error:
            return True
        return not self._restart_on_exit and not self._thread.is_alive()

    def check_health(self) -> None:
        """Restart the job if it has exited or hung. Call frequently, always from the same thread."""
        if self.has_ended:
            return
        if time.monotonic() > self._attempt.deadline and self._thread.is_alive():
            self._replace_hung_thread()
        elif self._restart_on_exit and not self._thread.is_alive():
            self._start_attempt(self._backoff.get_next_delay_s())

    def cancel(self) -> None:
        self._attempt.cancel_event.set()

    def join(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)

    def _replace_hung_thread(self) -> None:
        self.cancel()
        self._hung_threads = [thread for thread in (*self._hung_threads, self._thread) if thread.is_alive()]
        if len(self._hung_threads) < MAX_HUNG_THREADS:
            self._start_attempt(self._backoff.get_next_delay_s())
        else:
            self.error = UserError(f"The {self._name} keeps hanging. Start again, or restart the device.")

    def _start_attempt(self, delay_s: float) -> None:
        self._attempt = JobAttempt()
        self._thread = threading.Thread(
            target=self._run_attempt, args=(self._attempt, delay_s), name=self._name, daemon=True
        )
        self._thread.start()

    def _run_attempt(self, attempt: JobAttempt, delay_s: float) -> None:
        try:
            if not attempt.cancel_event.wait(delay_s):
                self._job(attempt)
        except Exception as error:
            if attempt.is_cancelled:
                return
            if not self._restart_on_exit:
                self.error = error
            elif not self._has_logged_failure:
                self._has_logged_failure = True
                log.warning("The %s failed, and is being tried again: %s", self._name, describe_error(error))
