"""AudioOutput against real, private PulseAudio and PipeWire servers."""

import math
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from polling import wait_until

from wearable import UserError
from wearable.config import Settings
from wearable.devices.audio.output import AudioOutput
from wearable.devices.audio.protocol import MESSAGE_HEADER, MessageType
from wearable.diagnostics.session import DiagnosticSession
from wearable.feedback.diagnostic_messages import DiagnosticMessage
from wearable.feedback.samples import SAMPLE_RATE
from wearable.io.mixer import encode_pcm16
from wearable.runtime.narrator import Narrator
from wearable_bench.live.audio_loopback import AudioLoopbackRecorder, PulseAudioServer
from wearable_bench.live.subprocesses import run_process

LONG_QUEUE_S = 10
PLAYBACK_WITH_LONG_QUEUE = f"""
from wearable.devices.audio import playback_process, pulse_stream
pulse_stream.QUEUE_DURATION_S = {LONG_QUEUE_S}
playback_process.main({SAMPLE_RATE})
"""


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def pipewire(stack, monkeypatch):
    if not all(map(shutil.which, ("pipewire", "pipewire-pulse", "wireplumber"))):
        pytest.skip("needs pipewire, pipewire-pulse and wireplumber")
    from pipewire_server import PipeWireServer  # importing pulsectl needs libpulse

    server = PipeWireServer(stack)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server


def open_output(stack, **options):
    output = stack.enter_context(closing(AudioOutput(SAMPLE_RATE, **options)))
    output.check_health()
    return output


def wait_for_state(output, *, is_alive):
    return wait_until(lambda: output.is_alive == is_alive, output.check_health)


def wait_for_volume(pipewire, output, expected):
    """Wait until the server has applied the volume and the output has seen it."""
    assert wait_until(lambda: output._sink.volume == pytest.approx(max(expected), abs=0.005), output.check_health)
    assert pipewire.get_sink("headset").volume.values == pytest.approx(expected, abs=0.005)


def add_headset(pipewire, channel_volumes):
    pipewire.add_sink("headset", bus="usb")

    def set_and_verify_volume():
        """WirePlumber 0.5 may overwrite the volume just after the sink appears."""
        sink = pipewire.get_sink("headset")
        sink.volume.values = channel_volumes
        pipewire.client.volume_set(sink, sink.volume)
        time.sleep(0.3)
        return pipewire.get_sink("headset").volume.values == pytest.approx(channel_volumes, abs=0.005)

    assert wait_until(set_and_verify_volume)


def test_playback_process_does_not_load_numpy():
    script = "import sys, wearable.devices.audio.playback_process; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.skipif(not shutil.which("pulseaudio"), reason="needs pulseaudio")
@pytest.mark.parametrize("library", ["libpulse", "portaudio"])
def test_frozen_server_blocks_nothing_and_output_recovers(stack, monkeypatch, library):
    server = PulseAudioServer(stack)
    server.start_recorder()
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    if library == "portaudio":
        # Only ALSA's default device leads to the server.
        address = server.env["PULSE_SERVER"]
        Path(server.env["ALSA_CONFIG_PATH"]).write_text(f'pcm.!default {{ type pulse server "{address}" }}\n')
        monkeypatch.setenv("PULSE_SERVER", f"{address}.missing")
    output = open_output(stack)
    server.process.send_signal(signal.SIGSTOP)
    output.play_samples(np.zeros((10 * SAMPLE_RATE, 2), np.float32))
    assert wait_for_state(output, is_alive=False)
    server.process.send_signal(signal.SIGCONT)
    assert wait_for_state(output, is_alive=True)


@pytest.mark.skipif(not shutil.which("pulseaudio"), reason="needs pulseaudio")
def test_playback_follows_the_client_config_but_uses_no_shared_memory(stack, monkeypatch, tmp_path):
    server = PulseAudioServer(stack)
    server.start_recorder()
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PULSE_SERVER")
    (tmp_path / "client.conf").write_text(f"default-server = {server.env['PULSE_SERVER']}\nenable-shm = yes\n")
    monkeypatch.setenv("PULSE_CLIENTCONFIG", str(tmp_path / "client.conf"))
    output = open_output(stack)
    assert output.is_alive
    memory_map = Path(f"/proc/{output._client._process.pid}/maps").read_text()
    assert "libpulse" in memory_map and "memfd:pulseaudio" not in memory_map and "pulse-shm" not in memory_map


def record_preemption(stack, environment, recorder):
    """Replace a long positive sound by a short negative one once it is audible, and return the left channel."""
    command = [sys.executable, "-c", PLAYBACK_WITH_LONG_QUEUE]
    process = subprocess.Popen(command, env=os.environ | environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stack.enter_context(process)
    stack.callback(process.kill)

    def play_constant(level, duration_s):
        pcm = encode_pcm16(np.full((round(duration_s * SAMPLE_RATE), 2), level))
        process.stdin.write(MESSAGE_HEADER.pack(MessageType.PLAY, len(pcm)) + pcm)
        process.stdin.flush()

    def get_recording():
        return recorder.get_samples(0, math.inf)[0][:, 0]

    assert b"sink" in process.stdout.readline()
    play_constant(0.5, 2 * LONG_QUEUE_S)
    assert wait_until(lambda: (get_recording() > 0.4).any())
    play_constant(-0.5, 0.2)
    assert wait_until(lambda: (recording := get_recording()).min() < -0.4 and abs(recording[-1]) < 0.01)
    return get_recording()


@pytest.mark.skipif(not shutil.which("pulseaudio"), reason="needs pulseaudio")
def test_new_sound_overwrites_the_pulseaudio_queue_after_a_fade_out_and_is_complete(stack):
    server = PulseAudioServer(stack)
    recording = record_preemption(stack, server.env, server.start_recorder(channel_count=2))
    assert np.count_nonzero(recording > 0.01) < LONG_QUEUE_S * SAMPLE_RATE / 2
    assert np.count_nonzero(recording < -0.4) == 0.2 * SAMPLE_RATE
    fade_out = recording[(recording > 0.4).argmax() : (recording < -0.4).argmax()]
    assert np.abs(np.diff(fade_out)).max() < 0.01
    assert fade_out[-1] < 0.01


@pytest.mark.skipif(not shutil.which("parec"), reason="needs parec")
def test_new_sound_overwrites_the_pipewire_queue(pipewire, stack):
    add_headset(pipewire, [1.0, 1.0])
    command = ["parec", "-d", "headset.monitor", "--format=float32le", f"--rate={SAMPLE_RATE}", "--latency-msec=20"]
    parec = stack.enter_context(run_process([*command, "--channels=2"], pipewire.environment))
    recorder = AudioLoopbackRecorder(pipewire.environment, parec.stdout, channel_count=2)
    assert wait_until(lambda: recorder.has_audio)
    recording = record_preemption(stack, pipewire.environment, recorder)
    assert np.count_nonzero(recording > 0.01) < LONG_QUEUE_S * SAMPLE_RATE / 2


@pytest.mark.parametrize("fallback_sink", ["auto_null", "built_in_jack"])
def test_lost_headset_is_detected_behind_a_fallback_sink(pipewire, stack, fallback_sink):
    if fallback_sink == "built_in_jack":
        pipewire.add_sink(fallback_sink, bus="platform", priority=100)
    pipewire.add_sink("headset", bus="bluetooth")
    output = open_output(stack)
    assert wait_until(lambda: output._has_used_headset, output.check_health)
    assert output.is_alive
    pipewire.remove_sink("headset")
    assert wait_until(lambda: pipewire.list_playing_sink_names() == [fallback_sink], output.check_health)
    assert wait_until(lambda: output._sink and not output.is_alive, output.check_health)
    pipewire.add_sink("headset", bus="bluetooth")
    assert wait_for_state(output, is_alive=True)


def test_dummy_sink_is_rejected_at_startup_and_a_built_in_sink_is_accepted(pipewire, stack):
    assert wait_until(lambda: pipewire.list_sink_names() == ["auto_null"])
    with pytest.raises(UserError, match="dummy output"):
        AudioOutput(SAMPLE_RATE)
    pipewire.add_sink("built_in_jack", bus="platform")
    assert open_output(stack).is_alive


def test_optional_output_starts_without_any_sink_and_uses_a_late_headset(pipewire, stack):
    pipewire.remove_dummy_sink()
    output = open_output(stack, required=False)
    assert not output.is_alive
    pipewire.add_sink("headset", bus="usb")
    assert wait_for_state(output, is_alive=True)


def test_muted_sink_is_unmuted_at_startup_and_is_a_fault_until_a_volume_button(pipewire, stack):
    add_headset(pipewire, [0.5, 0.5])
    pipewire.client.mute(pipewire.get_sink("headset"))
    output = open_output(stack)
    assert wait_for_state(output, is_alive=True)
    pipewire.client.mute(pipewire.get_sink("headset"))
    assert wait_for_state(output, is_alive=False)
    output.handle_volume_button(is_top_step=False)
    assert wait_for_state(output, is_alive=True)
    wait_for_volume(pipewire, output, [0.5, 0.5])


@pytest.mark.parametrize(("initial", "expected"), [([0.4, 0.3], [0.8, 0.6]), ([0.9, 0.9], [0.9, 0.9])])
def test_doctor_raises_only_a_quiet_sink_and_keeps_its_balance(pipewire, stack, monkeypatch, initial, expected):
    sentences = []
    monkeypatch.setattr(Narrator, "speak_sentence", lambda _self, sentence, *_side: sentences.append(sentence))
    add_headset(pipewire, initial)
    stack.enter_context(closing(DiagnosticSession(Settings(), mute=False))).check_audio()
    assert wait_until(lambda: pipewire.get_sink("headset").volume.values == pytest.approx(expected, abs=0.005))
    assert (DiagnosticMessage.AUDIO_VOLUME_RAISED in sentences) == (initial != expected)


def test_top_volume_step_raises_sink_to_full_scale_unless_it_is_only_passed(pipewire, stack, monkeypatch):
    monkeypatch.setattr("wearable.devices.audio.output.SINK_BOOST_UNDO_WINDOW_S", 60)
    add_headset(pipewire, [0.4, 0.4])
    output = open_output(stack)
    for is_top_step, expected in [(True, 0.504), (False, 0.4), (True, 0.504), (True, 0.634), (True, 0.798), (True, 1)]:
        output.handle_volume_button(is_top_step=is_top_step)
        wait_for_volume(pipewire, output, [expected, expected])
