"""The systemd watchdog, which restarts the service if the decision loop stops. See sd_notify(3)."""

import math
import os
import socket
import time
from contextlib import suppress

KEEPALIVE_INTERVAL_S = 0.5


class SystemdWatchdog:
    """Does nothing unless systemd started the process and set NOTIFY_SOCKET."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        is_abstract_address = address.startswith("@")
        self._address = "\0" + address[1:] if is_abstract_address else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if address else None
        self._last_sent_t = -math.inf

    def send_keepalive(self) -> None:
        """Send at most one message per KEEPALIVE_INTERVAL_S. The first also reports that the service is ready."""
        now = time.monotonic()
        if self._socket is None or now - self._last_sent_t < KEEPALIVE_INTERVAL_S:
            return
        is_first_message = self._last_sent_t == -math.inf
        message = b"READY=1\nWATCHDOG=1" if is_first_message else b"WATCHDOG=1"
        with suppress(OSError):  # a busy systemd must not delay a warning; the next call retries
            self._socket.sendto(message, socket.MSG_DONTWAIT, self._address)
            self._last_sent_t = now

    def close(self) -> None:
        if self._socket:
            self._socket.close()
