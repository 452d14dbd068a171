"""Supervision of cameras and perception pipelines that crash, hang or lag."""

import itertools
import queue
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from builders import make_observation
from polling import wait_until

from wearable.messages import Frame, PerceptionRequest
from wearable.runtime import camera_pipeline, capture, supervised_thread
from wearable.runtime.camera_pipeline import CameraPipeline

IMAGE = np.zeros((32, 32, 3), np.uint8)


class FakeCamera:
    """Tags each frame with its connection number, in `hfov_deg`. From the fourth, calls `on_read` with that number."""

    is_live = True

    def __init__(self, on_read=lambda connection_number: None):
        self.on_read = on_read
        self.open_count = 0

    def read_frames(self):
        self.open_count += 1
        connection_number = self.open_count
        for index in itertools.count():
            time.sleep(0.01)
            if index > 2:
                self.on_read(connection_number)
            yield Frame(0.0, IMAGE, hfov_deg=connection_number)


def make_perception(on_frame=lambda request: None, **observation_fields):
    """Return a fake perception pipeline, which gives the frame's connection number in place of an image."""

    def process_window(window, request):
        on_frame(request)
        return make_observation(window[-1].t, **observation_fields), window[-1].hfov_deg

    process_window.class_mask = None
    return process_window


def open_pipeline(camera, create_perception, output_queue=None, get_request=PerceptionRequest):
    return closing(
        CameraPipeline(
            source=camera,
            create_perception=create_perception,
            clock=time.monotonic,
            get_request=get_request,
            output_queue=output_queue or queue.SimpleQueue(),
        )
    )


def raise_driver_error():
    raise RuntimeError("driver fault")


@pytest.fixture
def unblock_event(monkeypatch):
    """Shorten the timeouts, and yield an event on which a fake can hang until the test ends."""
    monkeypatch.setattr(camera_pipeline, "PERCEPTION_RESTART_TIMEOUT_S", 0.2)
    monkeypatch.setattr(capture, "FRAME_TIMEOUT_S", 0.2)
    monkeypatch.setattr(capture, "MAX_SHUTTER_PAUSE_S", 0)
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture(params=["hang", "crash"])
def inject_fault(request, unblock_event):
    return unblock_event.wait if request.param == "hang" else raise_driver_error


def test_failed_camera_is_reopened_and_its_old_connection_is_ignored(inject_fault, unblock_event):
    camera = FakeCamera(lambda connection_number: inject_fault() if connection_number == 1 else None)
    results = queue.SimpleQueue()
    with open_pipeline(camera, make_perception, results) as pipeline:
        assert wait_until(lambda: not results.empty() and results.get()[1] > 1, pipeline.check_health)
        unblock_event.set()
        assert min(results.get(timeout=20)[1] for _ in range(10)) > 1
        assert not pipeline.is_finished


def test_frozen_camera_is_reopened(unblock_event):
    camera = FakeCamera()
    with open_pipeline(camera, lambda: make_perception(is_repeated=True)) as pipeline:
        assert wait_until(lambda: camera.open_count > 2, pipeline.check_health)


def test_failed_perception_is_created_again(inject_fault):
    perceptions = itertools.chain([make_perception(lambda _: inject_fault())], itertools.repeat(make_perception()))
    results = queue.SimpleQueue()
    with open_pipeline(FakeCamera(), lambda: next(perceptions), results) as pipeline:
        assert wait_until(lambda: not results.empty(), pipeline.check_health)
        assert pipeline.error is None


def test_repeated_hangs_end_the_run_before_memory_is_exhausted(unblock_event, monkeypatch):
    monkeypatch.setattr(supervised_thread, "MAX_HUNG_THREADS", 2)
    with open_pipeline(FakeCamera(), lambda: make_perception(lambda _: unblock_event.wait())) as pipeline:
        assert wait_until(lambda: pipeline.is_finished, pipeline.check_health)
        assert "detector keeps hanging" in str(pipeline.error)
        unblock_event.set()


def test_perception_is_slow_only_while_consecutive_frames_are_slow():
    delay_s = 0.4
    with open_pipeline(FakeCamera(), lambda: make_perception(lambda _: time.sleep(delay_s))) as pipeline:
        assert wait_until(lambda: pipeline.is_slow)
        delay_s = 0
        assert wait_until(lambda: not pipeline.is_slow)


def test_latest_request_reaches_perception():
    request = PerceptionRequest()
    received_requests = []
    with open_pipeline(FakeCamera(), lambda: make_perception(received_requests.append), get_request=lambda: request):
        assert wait_until(lambda: received_requests)
        request = PerceptionRequest(search_signals=True)
        assert wait_until(lambda: received_requests[-1].search_signals)
