"""Runs that are killed or terminated, or whose standard output is closed or full."""

import os
import signal
import subprocess
import sys
import threading
import wave
from contextlib import ExitStack, suppress
from pathlib import Path

import av
import numpy as np
import pytest
from builders import read_events, write_video
from polling import wait_until

from wearable.errors import UserError
from wearable.io import console
from wearable.recording.recorder import OutputOptions, RunRecorder, open_recorder
from wearable.runtime import async_recorder

RUN_COMMAND = [sys.executable, "-m", "wearable", "run"]
IMAGE = np.zeros((48, 64, 3), np.uint8)


@pytest.fixture(params=["closed", "full"])
def broken_pipe(request):
    """Yield the write end of a pipe that has no reader, or whose reader has stopped reading."""
    read_descriptor, write_descriptor = os.pipe()
    with ExitStack() as descriptors:
        descriptors.callback(os.close, write_descriptor)
        if request.param == "closed":
            os.close(read_descriptor)
        else:
            descriptors.callback(os.close, read_descriptor)
            os.set_blocking(write_descriptor, False)
            with suppress(BlockingIOError):
                while True:
                    os.write(write_descriptor, bytes(4096))
            os.set_blocking(write_descriptor, True)
        yield write_descriptor


def read_frame_times(path, media_type):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(**{media_type: 0})]


def read_wav_duration_s(path):
    with wave.open(str(path)) as file:
        return len(file.readframes(file.getnframes())) / 4 / file.getframerate()


def has_event(directory, key):
    return any(f'"{key}"' in path.read_text() for path in directory.glob("*.jsonl"))


def test_live_run_records_and_terminates_despite_a_broken_pipe(mjpeg_camera, start_process, broken_pipe, tmp_path):
    outputs = ["--events", tmp_path / "events.jsonl", "--video", tmp_path / "video.mp4"]
    command = [*RUN_COMMAND, "--source", mjpeg_camera.url, "--mute", *outputs]
    process = start_process(command, stdout=broken_pipe, stderr=broken_pipe)
    assert wait_until(lambda: has_event(tmp_path, "ready"), timeout_s=60)
    mjpeg_camera.is_online = False
    assert wait_until(lambda: has_event(tmp_path, "stalled"))
    process.terminate()
    assert process.wait(30) == 0
    assert read_events(tmp_path / "events.jsonl")[0]["key"] == "ready"
    assert read_frame_times(tmp_path / "video.mp4", "video")


def test_offline_run_writes_its_files_despite_a_broken_pipe(walk_frames, start_process, broken_pipe, tmp_path):
    source_path = write_video(tmp_path / "source.mp4", walk_frames[:2])
    command = [*RUN_COMMAND, "--source", source_path, "--video", tmp_path / "video.mp4"]
    process = start_process(command, stdout=broken_pipe, stderr=broken_pipe)
    assert wait_until((tmp_path / "video.mp4").exists, timeout_s=60)
    assert len(read_frame_times(tmp_path / "video.mp4", "video")) == 2
    process.terminate()  # with a full pipe, it is waiting to print its summary
    assert process.wait(30) in (0, -signal.SIGTERM)


def test_sigterm_removes_the_temporary_files_of_an_offline_run(passerby_video, start_process, tmp_path):
    outputs = ["--events", tmp_path / "e.jsonl", "--audio", tmp_path / "a.wav", "--video", tmp_path / "v.mp4"]
    process = start_process([*RUN_COMMAND, "--source", passerby_video, *outputs], stderr=subprocess.PIPE)
    assert wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob("a.part*")), timeout_s=60)
    process.terminate()
    assert process.wait(30) == -signal.SIGTERM
    assert process.stderr.read() == b""
    assert list(tmp_path.iterdir()) == []


def test_files_of_a_live_run_are_readable_after_sigkill(mjpeg_camera, start_process, tmp_path):
    outputs = ["--events", tmp_path / "e.jsonl", "--audio", tmp_path / "a.wav", "--video", tmp_path / "v.mp4"]
    process = start_process([*RUN_COMMAND, "--source", mjpeg_camera.url, "--mute", *outputs], stdout=subprocess.PIPE)
    assert b"Ready" in process.stdout.readline()
    assert wait_until(lambda: any(path.stat().st_size > 3 * 4 * 48_000 for path in tmp_path.glob("a.*")))
    process.kill()
    process.wait()
    audio_path, events_path, video_path = sorted(tmp_path.iterdir())
    assert read_events(events_path)[0]["key"] == "ready"
    assert read_wav_duration_s(audio_path) >= 2.5
    assert read_frame_times(video_path, "video")[-1] >= read_wav_duration_s(audio_path) - 2


@pytest.mark.parametrize(("fps", "camera_stop_t"), [(30, 4), (5, 4), (15, 1)])
def test_crash_safe_files_lag_by_at_most_1_2_s_and_keep_their_timestamps(tmp_path, fps, camera_stop_t):
    """The bytes on disk before the recorder closes are what SIGKILL would leave."""
    outputs = OutputOptions(audio=tmp_path / "a.wav", video=tmp_path / "v.mp4")
    frame_times = []
    with open_recorder(outputs, is_crash_safe=True) as recorder:
        audio_path, video_path = sorted(tmp_path.iterdir())
        for t in np.arange(0.25, 4, 1 / fps):
            if t < camera_stop_t:
                recorder.record_frame(t, IMAGE, [], [])
                frame_times.append(t)
            else:
                recorder.advance_to(t)
            if t > 2:
                assert read_wav_duration_s(audio_path) == pytest.approx(t, abs=0.1)
                assert read_frame_times(video_path, "audio")[-1] > t - 1.2
                assert read_frame_times(video_path, "video")[-1] > frame_times[-1] - 1.2
    assert read_frame_times(outputs.video, "video") == pytest.approx(frame_times, abs=0.03)
    outputs.validate_paths([])  # the next run may replace them


def test_recorder_that_is_blocked_does_not_block_shutdown(tmp_path, monkeypatch):
    unblock_event = threading.Event()
    monkeypatch.setattr(async_recorder, "STALL_TIMEOUT_S", 0.05)
    monkeypatch.setattr(RunRecorder, "advance_to", lambda *_: unblock_event.wait())
    with pytest.raises(UserError, match="accepted no data"), open_recorder(OutputOptions()) as recorder:
        background_recorder = async_recorder.AsyncRecorder(recorder)
        background_recorder.advance_to(0)
        background_recorder.close()
    unblock_event.set()


def test_console_loses_no_line_to_a_slow_reader(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    lines = [f"line {index}" for index in range(2 * console.MAX_PENDING_WRITES)]
    received = []
    with os.fdopen(read_descriptor) as reader, os.fdopen(write_descriptor, "w") as writer:
        reader_thread = threading.Thread(target=lambda: received.extend(reader.read().splitlines()))
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", writer)
            with console.buffer_console():
                for line in lines:
                    print(line)
                reader_thread.start()
        writer.close()
        reader_thread.join()
    assert received == lines


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_console_reports_a_full_disk(monkeypatch):
    with Path("/dev/full").open("w") as full_device, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full_device)
        with pytest.raises(UserError, match="No space left"), console.buffer_console():
            print("summary")


def test_console_keeps_line_order_when_stdout_and_stderr_share_a_file(monkeypatch, tmp_path):
    path = tmp_path / "output.log"
    with path.open("w") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        patch.setattr(sys, "stderr", file)
        with console.buffer_console():
            print("first")
            print("second", file=sys.stderr)
            print("third")
    assert path.read_text() == "first\nsecond\nthird\n"
