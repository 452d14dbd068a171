"""The frame rate limiter, and the motion detector that drives it."""

import time

import numpy as np
import pytest
from builders import read_events, write_video
from hypothesis import given
from hypothesis import strategies as st

from wearable.messages import Frame, PerceptionRequest
from wearable.runtime.rate_limiter import FrameRateLimiter
from wearable.vision.inference.detector import Detector
from wearable.vision.motion_detector import MotionDetector


@given(st.floats(5, 120), st.booleans(), st.lists(st.tuples(st.integers(1, 200), st.booleans(), st.booleans())))
def test_interval_is_at_most_200_ms_and_full_rate_skips_no_frame(fps, is_hot, periods):
    limiter = FrameRateLimiter()
    request = PerceptionRequest(is_device_hot=is_hot)
    t = 0.0
    last_accepted_t = 0.0
    for frame_count, has_motion, needs_full_rate in periods:
        for _ in range(frame_count):
            t += 1 / fps
            if needs_full_rate:
                request = PerceptionRequest(full_rate_until_t=t + 2, is_device_hot=is_hot)
            is_accepted = limiter.accept_frame(t, has_motion, request)
            if needs_full_rate or (has_motion and not is_hot):
                assert is_accepted
            assert t - last_accepted_t <= 0.2001
            if is_accepted:
                last_accepted_t = t


@pytest.mark.parametrize(
    ("has_motion", "is_hot", "expected_fps"), [(False, False, 6), (True, True, 10), (True, False, 31)]
)
def test_accepted_frame_rate(has_motion, is_hot, expected_fps):
    limiter = FrameRateLimiter()
    request = PerceptionRequest(is_device_hot=is_hot)
    decisions = [limiter.accept_frame(index / 31, has_motion, request) for index in range(31 * 13)]
    assert sum(decisions[31 * 3 :]) / 10 == pytest.approx(expected_fps, abs=0.5)


@pytest.mark.parametrize("is_raw_thermal", [False, True])
def test_noise_and_sway_are_not_motion_but_a_dim_figure_is(street_image, is_raw_thermal):
    rng = np.random.default_rng(0)
    motion_detector = MotionDetector()

    def detect_motion(index, figure_contrast=0):
        image = np.roll(street_image, round(3 * np.sin(index / 5)), 1) + rng.normal(0, 6, street_image.shape)
        image[250:290, 100:112] += figure_contrast
        if is_raw_thermal:
            return motion_detector.detect_motion(Frame(index / 30, (image[..., 1] * 4 + 29_000).astype(np.uint16)))
        return motion_detector.detect_motion(Frame(index / 30, image.clip(0, 255).astype(np.uint8)))

    assert [detect_motion(index) for index in range(20)] == [True] + [False] * 19
    assert detect_motion(20, figure_contrast=35)


def test_motion_is_held_for_half_a_second_and_then_measured_afresh(street_image):
    motion_detector = MotionDetector()
    motion_detector.detect_motion(Frame(0.0, street_image))
    changed_image = street_image.copy()
    changed_image[250:290, 100:130] = 255
    results = [motion_detector.detect_motion(Frame(index / 8, changed_image)) for index in range(1, 9)]
    assert results == [True] * 5 + [False] * 3
    assert motion_detector.detect_motion(Frame(9 / 8, street_image))


def test_walking_is_motion(walk_frames):
    motion_detector = MotionDetector()
    motion_times = [frame.t for frame in walk_frames if motion_detector.detect_motion(frame)]
    assert np.diff([*motion_times, walk_frames[-1].t]).max() < 1


def test_live_run_skips_still_frames_and_announces_overheating(run_cli, walk_frames, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    image = walk_frames[0].image[::2, ::2]
    frames = [
        Frame(index / 15, (image + rng.normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8)) for index in range(90)
    ]
    video_path = write_video(tmp_path / "still.mp4", frames)
    sensor_path = tmp_path / "temp"
    events_path = tmp_path / "events.jsonl"
    call_times = []
    original_call = Detector.__call__

    def detect_and_count(detector, image):
        call_times.append(time.monotonic())
        sensor_path.write_text("85000\n" if len(call_times) < 5 else "60000\n")
        return original_call(detector, image)

    sensor_path.write_text("85000\n")
    monkeypatch.setattr(Detector, "__call__", detect_and_count)
    monkeypatch.setattr("wearable.devices.cpu_temperature.TEMPERATURE_SENSOR_PATH", sensor_path)
    assert run_cli("run", "--source", video_path, "--realtime", "--mute", "--events", events_path).status == 0
    assert [event["text"] for event in read_events(events_path)] == ["Device hot, vision slower", "Device cooled"]
    assert sum(t > call_times[-1] - 2 for t in call_times) <= 18  # of the last 30 frames
