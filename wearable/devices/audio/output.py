"""Audio output through a playback process, with a watchdog that restarts it when it stops consuming samples."""

import logging
import math
import time

from wearable.devices.audio.playback_client import PlaybackClient
from wearable.devices.audio.protocol import PORTAUDIO_MISSING_ERROR, VOLUME_PAYLOAD, MessageType
from wearable.devices.audio.sink_monitor import SinkState
from wearable.devices.backoff import ExponentialBackoff
from wearable.errors import UserError
from wearable.io.mixer import encode_pcm16
from wearable.messages import FloatArray

log = logging.getLogger(__name__)

STALL_TIMEOUT_S = 0.6
STARTUP_TIMEOUT_S = 5.0
HEARTBEAT_INTERVAL_S = 0.05
MAX_COUNTED_INTERVAL_S = 0.1
"""A longer gap between two `check_health` calls is a stall of this process, not of the playback process."""

# Sink volumes are on the cubic scale of `SinkState.volume`.
MIN_UNMUTED_SINK_VOLUME = 0.4
"""-24 dB, at which WirePlumber starts a new sink."""
RECOMMENDED_SINK_VOLUME = 0.8
"""-6 dB."""
QUIET_SINK_VOLUME = 0.75
SINK_BOOST_FACTOR = 10 ** (6 / 60)
"""+6 dB."""
SINK_BOOST_UNDO_WINDOW_S = 2.0
"""Longer than the repeat interval of a held volume button."""


class AudioOutput:
    """A stereo stream that stays open. Only the constructor and `close` block."""

    def __init__(self, sample_rate: int, alarm: FloatArray | None = None, *, required: bool = True) -> None:
        """`alarm`, of shape (frames, 2), plays whenever `check_health` stops being called, and if this process dies.

        If no device works, raise `UserError` when `required`; otherwise start with `is_alive` False and keep retrying.
        """
        self._sample_rate = sample_rate
        self._alarm = alarm
        self._backoff = ExponentialBackoff()
        self._last_check_t = time.monotonic()
        self._last_heartbeat_sent_t = -math.inf
        self._restart_t = -math.inf
        self._last_heartbeat_count = 0
        self._stall_duration_s = 0.0
        self._has_used_headset = False
        self._boost_t = -math.inf
        self._volume_before_boost = 0.0
        client = PlaybackClient(sample_rate)
        self._client: PlaybackClient | None = client
        client.responded.wait(STARTUP_TIMEOUT_S)
        if error_message := _describe_startup_failure(client):
            if required:
                self.close()
                raise UserError(error_message)
            log.warning("%s Meanwhile the motors work alone.", error_message)
        else:
            self._unmute_sink()

    @property
    def is_alive(self) -> bool:
        """Whether sound reaches the wearer, as of the last `check_health`.

        Neither failure raises an error: a dead or frozen server stops requesting samples, and a server that has lost
        the headset plays to another sink.
        """
        if not self._is_streaming:
            return False
        sink = self._sink
        if sink is None:
            return True
        has_lost_headset = self._has_used_headset and not sink.is_headset
        return not (sink.is_dummy or sink.is_silent or has_lost_headset)

    @property
    def _is_streaming(self) -> bool:
        return self._client is not None and self._client.heartbeat_count > 0

    @property
    def _sink(self) -> SinkState | None:
        return self._client.sink if self._client else None

    def play_samples(self, stereo: FloatArray) -> None:
        """Pre-empt the current sound with `stereo`, of shape (frames, 2).

        Without a stream it is dropped, since it would be stale when one opened. After the headset is lost it still
        plays, since the fallback sink may be a loudspeaker.
        """
        if self._client and self._is_streaming:
            self._client.send_message(MessageType.PLAY, encode_pcm16(stereo))

    def raise_quiet_sink(self) -> bool:
        """Raise a sink below QUIET_SINK_VOLUME to RECOMMENDED_SINK_VOLUME, and return whether it was below."""
        sink = self._sink
        if sink is None or sink.volume >= QUIET_SINK_VOLUME:
            return False
        self._set_sink_volume(RECOMMENDED_SINK_VOLUME)
        return True

    def handle_volume_button(self, *, is_top_step: bool) -> None:
        """Call after each volume change by a button. Selecting the top step also raises the sink by 6 dB, up to 0 dB.

        A held button cycles through the top step on its way to the others, so leaving it at once undoes the boost.
        """
        now = time.monotonic()
        sink = self._sink
        if sink is None:
            return
        if is_top_step and 0 < sink.volume < 1:
            self._boost_t = now
            self._volume_before_boost = sink.volume
            self._set_sink_volume(min(sink.volume * SINK_BOOST_FACTOR, 1.0))
        elif not is_top_step and now - self._boost_t < SINK_BOOST_UNDO_WINDOW_S:
            self._boost_t = -math.inf
            self._set_sink_volume(self._volume_before_boost)
        else:
            self._unmute_sink()

    def check_health(self) -> None:
        """Exchange heartbeats, and restart a stalled playback process. Call about 20 times a second."""
        now = time.monotonic()
        self._stall_duration_s += min(now - self._last_check_t, MAX_COUNTED_INTERVAL_S)
        self._last_check_t = now
        client = self._client
        if client is None:
            if now >= self._restart_t:
                self._restart_process(now)
            return
        self._receive_heartbeats(client)
        timeout_s = STALL_TIMEOUT_S if self._last_heartbeat_count else STARTUP_TIMEOUT_S
        if client.has_exited or self._stall_duration_s > timeout_s:
            client.kill_process()
            self._client = None
            self._restart_t = now + self._backoff.get_next_delay_s()
        elif now - self._last_heartbeat_sent_t >= HEARTBEAT_INTERVAL_S:
            client.send_message(MessageType.HEARTBEAT)
            self._last_heartbeat_sent_t = now

    def close(self) -> None:
        if self._client:
            self._client.kill_process(join_timeout_s=1)

    def _receive_heartbeats(self, client: PlaybackClient) -> None:
        heartbeat_count = client.heartbeat_count
        if heartbeat_count == self._last_heartbeat_count:
            return
        if self._last_heartbeat_count == 0 and self._alarm is not None:
            client.send_message(MessageType.SET_ALARM, encode_pcm16(self._alarm))
        self._last_heartbeat_count = heartbeat_count
        self._stall_duration_s = 0.0
        if (sink := client.sink) and sink.is_headset:
            self._has_used_headset = True

    def _restart_process(self, now: float) -> None:
        self._last_heartbeat_count = 0
        self._stall_duration_s = 0.0
        try:
            self._client = PlaybackClient(self._sample_rate)
        except OSError:  # out of memory or process slots
            self._restart_t = now + self._backoff.get_next_delay_s()

    def _unmute_sink(self) -> None:
        if (sink := self._sink) and sink.is_silent:
            self._set_sink_volume(sink.volume or MIN_UNMUTED_SINK_VOLUME)

    def _set_sink_volume(self, volume: float) -> None:
        if self._client:
            self._client.send_message(MessageType.SET_SINK_VOLUME, VOLUME_PAYLOAD.pack(volume))


def _describe_startup_failure(client: PlaybackClient) -> str | None:
    if client.heartbeat_count == 0 and client.error == PORTAUDIO_MISSING_ERROR:
        return "PortAudio is missing, so there is no sound. Install libportaudio2, or add --mute."
    if client.heartbeat_count == 0:
        return f"No sound device works: {client.error}. Connect a headset, or add --mute."
    if client.sink and client.sink.is_dummy:
        return "No sound device works: the sound server has only its dummy output. Connect a headset, or add --mute."
    return None
