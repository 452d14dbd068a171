"""These tests check that the live benchmarks measure correctly. They do not judge the measured values."""

import io
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest
from polling import wait_until

from wearable.feedback.earcons import synthesize_earcon
from wearable.feedback.samples import SAMPLE_RATE, make_silence
from wearable.feedback.voice_pack import VoicePack
from wearable_bench.live.audio_loopback import AudioLoopbackRecorder
from wearable_bench.live.sound import SubmittedCue, count_dropouts, match_cues

requires_pulseaudio = pytest.mark.skipif(not shutil.which("pulseaudio"), reason="needs pulseaudio")
CHUNK_LENGTH = SAMPLE_RATE // 200


def make_recorder(samples, channel_count=1):
    """Return a recorder that received `samples` in 5 ms chunks, starting at time 0."""
    recorder = AudioLoopbackRecorder({}, io.BytesIO(), channel_count)
    for start in range(0, len(samples), CHUNK_LENGTH):
        recorder.chunks.append((start / SAMPLE_RATE, samples[start : start + CHUNK_LENGTH].tobytes()))
    return recorder


def test_onset_of_an_earcon_that_interrupts_speech_is_accurate_to_one_chunk():
    notice = np.concatenate([synthesize_earcon("notice"), VoicePack("en").concatenate_fragments(("person", "left"))])
    urgent = 0.3 * synthesize_earcon("urgent")
    recorder = make_recorder(np.concatenate([make_silence(1), notice[: SAMPLE_RATE // 2], urgent, make_silence(0.5)]))
    assert recorder.find_earcon_onset("urgent", 0, 3) == pytest.approx(1.5, abs=0.006)
    assert recorder.find_earcon_onset("urgent", 0, 1.4) is None
    assert recorder.find_earcon_onset("ready", 0, 3) is None


def test_sound_comparison_detects_a_damaged_cue_and_a_dropout():
    left_cue = SubmittedCue(0.1, "notice", "left", synthesize_earcon("notice")[:, None] * np.float32([1, 0.2]))
    right_cue = SubmittedCue(0.6, "urgent", "right", synthesize_earcon("urgent")[:, None] * np.float32([0.2, 1]))
    recording = np.full((SAMPLE_RATE, 2), 1e-5, np.float32)  # Keep-alive noise.
    for cue in (left_cue, right_cue):
        start = round((cue.t + 0.05) * SAMPLE_RATE)
        recording[start : start + len(cue.stereo)] = cue.stereo
    for dropout_t in (0.5, 0.68):
        recording[round(dropout_t * SAMPLE_RATE) :][:CHUNK_LENGTH] = 0

    cues = match_cues([left_cue, right_cue], make_recorder(recording, channel_count=2), start_t=0)

    assert [cue.onset_t for cue in cues] == pytest.approx([0.15, 0.65], abs=0.006)
    assert [(cue.measured_side, cue.is_intact) for cue in cues] == [("left", True), ("right", False)]
    assert count_dropouts(recording, cues) == 1


@requires_pulseaudio
def test_latency_is_the_sum_of_its_parts(run_cli):
    (report,) = run_cli("bench", "latency", "--count", 1, "--json").json_lines
    parts_ms = [report[name]["median_ms"] for name in ("capture_to_decision", "decision_to_sound")]
    assert report["heard"] == 1
    assert min(parts_ms) > 1
    assert report["capture_to_sound"]["median_ms"] == pytest.approx(sum(parts_ms), abs=0.01)


@requires_pulseaudio
def test_footprint_reports_plausible_values(run_cli):
    (report,) = run_cli("bench", "footprint", "--seconds", 1, "--launches", 1, "--json").json_lines
    assert report["first_cue_s"][0] > 0.05
    assert report["peak_mb"] > 50
    assert report["threads"] >= 4
    assert report["walked_cpu_s_per_minute"] > 0


def get_running_command_line(process):
    """Return an empty string for a process that has exited."""
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


@requires_pulseaudio
@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_child_processes_end_with_the_benchmark(stop_signal):
    command = [sys.executable, "-m", "wearable", "bench", "latency", "--count", "50"]
    benchmark = psutil.Popen(command, stdin=subprocess.DEVNULL)
    descendants = set()

    def is_playback_running():
        descendants.update(benchmark.children(recursive=True))
        return any("playback_process" in get_running_command_line(process) for process in descendants)

    try:
        assert wait_until(is_playback_running, timeout_s=60)
        benchmark.send_signal(stop_signal)
        assert benchmark.wait(timeout=20) == -stop_signal
        assert wait_until(lambda: not any(map(get_running_command_line, descendants)))
    finally:
        for process in (benchmark, *descendants):
            with suppress(psutil.NoSuchProcess):
                process.kill()
