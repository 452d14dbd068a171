"""Poll for a condition that another thread or process makes true."""

import time


def wait_until(condition, on_poll=lambda: None, timeout_s=20):
    """Return the first truthy result of `condition`, or its last result on timeout. The default suits a loaded CPU."""
    deadline_t = time.monotonic() + timeout_s
    while not (result := condition()) and time.monotonic() < deadline_t:
        on_poll()
        time.sleep(0.01)
    return result
