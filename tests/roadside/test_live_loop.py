"""The threaded loop, with fake cameras, a fake detector and gpiozero's mock pins."""

import itertools
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import gpiozero
import numpy as np
import pytest
from gpiozero.pins.mock import MockFactory
from polling import wait_until

from wearable.errors import UserError
from wearable.messages import Detections, Frame
from wearable.roadside import cameras, output
from wearable.roadside.groups import MOBILITY_CLASSES
from wearable.roadside.loops import run_live
from wearable.roadside.messages import PhaseUpdate
from wearable.roadside.phase_sources import StreamPhaseSource
from wearable.roadside.site import CrossingConfig, CrossingPins, ExtensionRules, SiteCameraConfig, SiteConfig, SitePins
from wearable.roadside.site_controller import SiteController

ALIVE_PIN = 4
FAULT_PIN = 5
GREEN_PIN = 17
HOLD_PIN = 27
LOUDER_PIN = 22
POLYGON = ((0, 0), (64, 0), (64, 48), (0, 48))
SCENE = np.broadcast_to(np.arange(0, 192, 3, np.uint8)[None, :, None], (48, 64, 3))


class FakeSite:
    """Fake cameras that write their index into each frame, and a fake detector that records those indices."""

    info = SimpleNamespace(camera="visible", input_size=64)

    def __init__(self):
        self.labels = ()
        self.processed_cameras = []
        self.records = []
        self.unplugged = set()
        self.hanging = set()
        self.detector_hook = lambda: None
        self.shutdown_event = threading.Event()

    def open_source(self, settings):
        if int(settings.source) in self.unplugged:
            raise UserError("unplugged")
        return SimpleNamespace(is_live=True, read_frames=lambda: self.generate_frames(int(settings.source)))

    def generate_frames(self, camera_index):
        for count in itertools.count():
            if (
                self.shutdown_event.wait(None if camera_index in self.hanging else 0.01)
                or camera_index in self.unplugged
            ):
                return
            image = SCENE.copy()
            image[0, 0] = camera_index
            image[0, 1] = count % 256
            yield Frame(0, image)

    def __call__(self, image):
        self.detector_hook()
        time.sleep(0.005)
        self.processed_cameras.append(int(image[0, 0, 0]))
        labels = self.labels
        return Detections(np.array([(20.0, 5, 30, 40)] * len(labels)).reshape(-1, 4), np.ones(len(labels)), labels)

    def get_fault_keys(self, kind):
        return {(line["camera"], line["key"]) for line in self.records if line["kind"] == kind}


@pytest.fixture
def fake_site(monkeypatch):
    fake_site = FakeSite()
    monkeypatch.setattr(cameras, "open_frame_source", fake_site.open_source)
    monkeypatch.setattr(output, "write_json_lines", fake_site.records.extend)
    monkeypatch.setattr(gpiozero.Device, "pin_factory", MockFactory())
    yield fake_site
    fake_site.shutdown_event.set()
    for thread in threading.enumerate():
        if thread.name == "json-line-writer":
            thread.join()  # otherwise it would print during the next test


def get_pin(number):
    return gpiozero.Device.pin_factory.pin(number)


@contextmanager
def run_live_loop(fake_site, crossing_count=1, phase_source=None, **pin_options):
    pins = CrossingPins(None if phase_source else GREEN_PIN, HOLD_PIN, LOUDER_PIN)
    camera_pairs = [
        (SiteCameraConfig(2 * index, POLYGON), SiteCameraConfig(2 * index + 1, POLYGON))
        for index in range(crossing_count)
    ]
    crossing_configs = [
        CrossingConfig(f"c{i}", 60, pair, CrossingPins() if i else pins) for i, pair in enumerate(camera_pairs)
    ]
    site = SiteConfig(
        tuple(crossing_configs),
        rules=ExtensionRules(tracking=False, camera_timeout_s=0.5),
        pins=SitePins(ALIVE_PIN, FAULT_PIN, **pin_options),
    )
    arguments = (
        site,
        SiteController(site, MOBILITY_CLASSES),
        cameras.create_site_cameras(site, Path()),
        fake_site,
        phase_source,
    )
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_live, *arguments, stop := threading.Event())
        try:
            wait_until(lambda: len(get_pin(ALIVE_PIN).states) > 1)
            yield future
        finally:
            stop.set()
    assert not get_pin(HOLD_PIN).state and not get_pin(LOUDER_PIN).state


def turn_green():
    wait_until(lambda: len(get_pin(ALIVE_PIN).states) > 13)  # over a second of red
    get_pin(GREEN_PIN).drive_high()


def test_level_outputs_follow_phase_and_people_while_stdout_is_blocked(fake_site, monkeypatch):
    monkeypatch.setattr(output, "write_json_lines", lambda lines: fake_site.shutdown_event.wait())
    fake_site.labels = ("person with blindstick",)
    with run_live_loop(fake_site, output="level"):
        turn_green()
        wait_until(lambda: get_pin(HOLD_PIN).state and get_pin(LOUDER_PIN).state)
        fake_site.labels = ()
        wait_until(lambda: not get_pin(HOLD_PIN).state)
        fake_site.labels = ("person with dog",)
        wait_until(lambda: get_pin(HOLD_PIN).state)
        get_pin(GREEN_PIN).drive_low()
        wait_until(lambda: not get_pin(HOLD_PIN).state and not get_pin(LOUDER_PIN).state)


def test_eight_cameras_are_processed_in_turn(fake_site):
    with run_live_loop(fake_site, crossing_count=4):
        wait_until(lambda: len(fake_site.processed_cameras) > 100)
    counts = np.bincount(fake_site.processed_cameras[20:])
    assert len(counts) == 8 and counts.min() >= 0.7 * counts.max()


def test_missing_camera_hung_camera_and_stalled_detector_are_reported(fake_site):
    fake_site.unplugged.add(0)
    with run_live_loop(fake_site, output="level"):
        turn_green()
        wait_until(
            lambda: (
                get_pin(HOLD_PIN).state
                and get_pin(FAULT_PIN).state
                and (1, "no_picture") in fake_site.get_fault_keys("fault")
            )
        )
        fake_site.unplugged.clear()
        wait_until(
            lambda: (
                not get_pin(HOLD_PIN).state and not get_pin(FAULT_PIN).state and fake_site.get_fault_keys("recovered")
            )
        )
        fake_site.hanging.add(1)
        wait_until(lambda: get_pin(HOLD_PIN).state and (2, "no_picture") in fake_site.get_fault_keys("fault"))
        fake_site.detector_hook = fake_site.shutdown_event.wait
        wait_until(lambda: (1, "stalled") in fake_site.get_fault_keys("fault"))
        assert get_pin(HOLD_PIN).state


def test_detector_exception_cancels_the_request(fake_site):
    fake_site.labels = ("person with crutches",)
    with run_live_loop(fake_site, output="level") as future:
        turn_green()
        wait_until(lambda: get_pin(HOLD_PIN).state)
        fake_site.detector_hook = lambda: 1 / 0
        assert isinstance(future.exception(10), ZeroDivisionError)
    assert fake_site.records[-1]["extend_s"] == 0


def test_hung_loop_stops_the_heartbeat(fake_site):
    hang_event = threading.Event()
    resume_event = threading.Event()

    def poll_phases(now):
        if hang_event.is_set():
            resume_event.wait()
        return []

    with run_live_loop(fake_site, phase_source=SimpleNamespace(poll_phases=poll_phases)):
        hang_event.set()
        time.sleep(0.2)
        edge_count = len(get_pin(ALIVE_PIN).states)
        time.sleep(0.4)
        has_stopped = len(get_pin(ALIVE_PIN).states) == edge_count
        resume_event.set()
        wait_until(lambda: len(get_pin(ALIVE_PIN).states) > edge_count)
    assert has_stopped


def test_unreadable_line_and_end_of_stream_cancel_the_request(fake_site):
    fake_site.labels = ("person with crutches",)
    read_descriptor, write_descriptor = os.pipe()
    green_line = json.dumps({"crossing": "c0", "phase": "green", "left_s": 30}).encode() + b"\n"
    unknown_crossing_line = b'{"crossing": "not watched", "phase": "red"}\n'
    with run_live_loop(
        fake_site,
        phase_source=StreamPhaseSource(lambda: os.fdopen(read_descriptor, "rb"), "a pipe", ["c0"]),
        output="level",
    ) as future:
        for line, expected_hold in (
            (green_line + unknown_crossing_line, True),
            (green_line.replace(b"green", b"RED"), False),
            (green_line, True),
        ):
            os.write(write_descriptor, line)
            wait_until(lambda expected_hold=expected_hold: get_pin(HOLD_PIN).state == expected_hold)
        os.close(write_descriptor)
        assert "has ended" in str(future.exception(10))


def test_default_request_is_a_pulse_train_that_stops_when_the_loop_hangs(fake_site):
    fake_site.labels = ("person with blindstick",)
    is_running = threading.Event()
    is_running.set()

    def poll_phases(now):
        is_running.wait()
        return [("c0", PhaseUpdate(now, True, remaining_s=30))]

    def count_edges():
        return [len(get_pin(number).states) for number in (HOLD_PIN, LOUDER_PIN)]

    with run_live_loop(fake_site, phase_source=SimpleNamespace(poll_phases=poll_phases)):
        wait_until(lambda: min(count_edges()) > 10)
        is_running.clear()
        time.sleep(0.2)
        edge_counts = count_edges()
        time.sleep(0.2)
        edge_counts_after_hang = count_edges()
        is_running.set()
    assert edge_counts_after_hang == edge_counts
