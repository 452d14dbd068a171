"""The buttons, through gpiozero's real lgpio pin factory, and their keyboard equivalents."""

import os
import pty
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from polling import wait_until

from wearable import UserError
from wearable.config import ButtonSettings
from wearable.devices.buttons import HOLD_TIME_S, ButtonInput

SETTINGS = ButtonSettings(hush_pin=5, describe_pin=6, crossing_pin=16)
DOWN = 0
UP = 1


@pytest.fixture
def buttons(lgpio):
    with closing(ButtonInput(SETTINGS)) as button_input:
        yield button_input


def test_press_is_reported_once(lgpio, buttons):
    assert buttons.poll_presses() == set()
    lgpio.send_edges(16, [(0, DOWN)])
    assert buttons.poll_presses() == {"crossing"}
    assert buttons.poll_presses() == set()


def test_short_tap_is_reported_with_at_most_5_ms_of_driver_delay(lgpio, buttons):
    lgpio.send_edges(5, [(0, DOWN), (15, UP)])
    assert buttons.poll_presses() == {"hush"}
    assert lgpio.debounce_us[5] <= 5000


def test_interference_spike_is_not_a_press(lgpio, buttons):
    lgpio.send_edges(5, [(0, DOWN), (0.5, UP)])
    assert buttons.poll_presses() == set()


def test_contact_bounce_is_ignored_and_a_double_press_is_not(lgpio, buttons):
    lgpio.send_edges(6, [(0, DOWN), (100, UP)])
    assert buttons.poll_presses() == {"describe"}
    lgpio.send_edges(6, [(108, DOWN), (116, UP)])
    assert buttons.poll_presses() == set()
    lgpio.send_edges(6, [(180, DOWN), (250, UP)])
    assert buttons.poll_presses() == {"describe"}


@pytest.mark.parametrize(
    ("pin", "expected"), [(5, ["hush", "verbosity"]), (6, ["describe"] + ["volume"] * 5), (16, ["crossing"])]
)
def test_stuck_button_repeats_a_limited_number_of_times(lgpio, buttons, monkeypatch, pin, expected):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("wearable.devices.buttons.time", clock)
    lgpio.send_edges(pin, [(0, DOWN)])
    presses = []
    for _ in range(40):
        presses += buttons.poll_presses()
        clock.now += HOLD_TIME_S / 2
    assert presses == expected


def test_one_pin_for_two_buttons_is_rejected(lgpio):
    with pytest.raises(UserError, match=r"\[buttons\]"):
        ButtonInput(ButtonSettings(hush_pin=5, crossing_pin=5))


def test_failed_optional_button_leaves_the_others_working_and_is_retried(lgpio):
    lgpio.failing_pins.add(5)
    with closing(ButtonInput(SETTINGS, required=False)) as buttons:
        assert not buttons.is_alive
        lgpio.send_edges(16, [(0, DOWN)])
        assert buttons.poll_presses() == {"crossing"}
        lgpio.failing_pins.clear()
        assert wait_until(lambda: buttons.is_alive)
        lgpio.send_edges(5, [(0, DOWN)])
        assert buttons.poll_presses() == {"hush"}


def test_pin_failure_during_a_run_is_detected_and_the_button_recovers(lgpio, buttons):
    lgpio.failing_pins.add(6)
    assert wait_until(lambda: not buttons.is_alive)
    lgpio.failing_pins.clear()
    assert wait_until(lambda: buttons.is_alive)
    lgpio.send_edges(6, [(0, DOWN)])
    assert buttons.poll_presses() == {"describe"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"\n", "hush"),
        (b"x\n", "hush"),
        (b"c\n", "crossing"),
        (b"C \n", "crossing"),
        (b"d\n", "describe"),
        (b"s\n", "status"),
        (b"+\n", "louder"),
        (b"-\n", "quieter"),
        (b"v\n", "verbosity"),
    ],
)
def test_terminal_line_is_a_button_press(monkeypatch, line, expected):
    keyboard_fd, terminal_fd = pty.openpty()
    with os.fdopen(keyboard_fd, "wb", buffering=0) as keyboard, os.fdopen(terminal_fd) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(os, "tcgetpgrp", lambda _: os.getpgrp())
        keyboard.write(line)
        assert wait_until(ButtonInput(ButtonSettings()).poll_presses) == {expected}
