import time
from types import SimpleNamespace

from wearable.devices import backoff


def test_delay_grows_to_limit_and_resets_after_success(monkeypatch):
    exponential_backoff = backoff.ExponentialBackoff()
    delays_s = [exponential_backoff.get_next_delay_s() for _ in range(60)]
    assert delays_s == sorted(delays_s)
    assert (delays_s[0], delays_s[-1]) == (0.1, 2)
    later_t = time.monotonic() + 60
    monkeypatch.setattr(backoff, "time", SimpleNamespace(monotonic=lambda: later_t))
    assert exponential_backoff.get_next_delay_s() == 0.1
