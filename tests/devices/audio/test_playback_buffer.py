import numpy as np

from wearable.devices.audio.playback_buffer import PlaybackBuffer
from wearable.feedback.samples import SAMPLE_RATE

BLOCK_FRAME_COUNT = SAMPLE_RATE // 20
NOISE_CEILING = 5


def make_constant_pcm(level, duration_s):
    return np.full((round(duration_s * SAMPLE_RATE), 2), level, np.int16).tobytes()


def read_block(buffer, now=0.0):
    return np.frombuffer(buffer.read_pcm(BLOCK_FRAME_COUNT, now), np.int16)


def test_alarm_preempts_speech_and_repeats_when_heartbeats_stop():
    buffer = PlaybackBuffer(SAMPLE_RATE)
    buffer.set_alarm(make_constant_pcm(9000, 0.2))
    for _ in range(40):
        buffer.record_heartbeat()
        assert 0 < np.abs(read_block(buffer)).max() < NOISE_CEILING  # only the keep-alive noise
    buffer.record_heartbeat()
    buffer.play_pcm(make_constant_pcm(100, 3))
    peak_levels = [read_block(buffer).max() for _ in range(40)]
    assert peak_levels.index(9000) < 19
    assert peak_levels[-1] == 9000


def test_alarm_is_offered_to_the_reader_once_and_not_at_each_repeat():
    buffer = PlaybackBuffer(SAMPLE_RATE)
    alarm_pcm = make_constant_pcm(9000, 0.2)
    buffer.set_alarm(alarm_pcm)
    offered_block_indices = []
    for block_index in range(40):
        read_block(buffer)
        if buffer.take_new_alarm() == alarm_pcm:
            offered_block_indices.append(block_index)
            buffer.play_pcm(alarm_pcm)
    assert offered_block_indices == [16]
    buffer.play_alarm()
    assert (buffer.take_new_alarm(), buffer.take_new_alarm()) == (alarm_pcm, None)


def test_preempted_phrase_fades_out_and_is_never_resumed():
    buffer = PlaybackBuffer(SAMPLE_RATE)
    buffer.play_pcm(make_constant_pcm(9000, 3))
    read_block(buffer)
    buffer.play_pcm(make_constant_pcm(-50, 0.05))
    transition = read_block(buffer)
    assert (transition[0], transition[-1]) == (9000, -50)
    assert np.abs(np.diff(transition)).max() < 100
    assert max(read_block(buffer).max() for _ in range(30)) < NOISE_CEILING


def test_fade_out_starts_from_the_samples_that_were_read_but_not_played():
    buffer = PlaybackBuffer(SAMPLE_RATE)
    buffer.play_pcm(make_constant_pcm(9000, 0.05) + make_constant_pcm(-9000, 3))
    buffer.play_pcm(make_constant_pcm(-50, 0.05), unplayed_pcm=read_block(buffer).tobytes())
    transition = read_block(buffer)
    assert (transition[0], transition[-1]) == (9000, -50)
    assert np.abs(np.diff(transition)).max() < 100


def test_unplayed_keepalive_noise_does_not_delay_a_sound():
    buffer = PlaybackBuffer(SAMPLE_RATE)
    buffer.play_pcm(make_constant_pcm(9000, 0.05), unplayed_pcm=read_block(buffer).tobytes())
    assert (read_block(buffer) == 9000).all()


def test_stale_speech_is_dropped_when_a_frozen_server_resumes():
    buffer = PlaybackBuffer(SAMPLE_RATE)
    read_block(buffer, now=1.0)
    buffer.play_pcm(make_constant_pcm(9000, 1))
    assert read_block(buffer, now=1.5).max() < NOISE_CEILING
