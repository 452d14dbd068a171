"""Tracks the PipeWire or PulseAudio sink that this process plays to, and sets its volume.

When a headset disconnects, the sound server moves the stream to another sink, often a dummy one, and keeps consuming
samples. The stream itself shows no error, so only the server can tell that the wearer hears nothing.
"""

import os
import queue
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

DUMMY_SINK_NAME = "auto_null"
HEADSET_BUSES = ("usb", "bluetooth")
HEADSET_NAME_PREFIXES = ("alsa_output.usb-", "bluez_")
VOLUME_REQUEST_POLL_S = 0.1
RECONNECT_DELAY_S = 2.0


@dataclass(frozen=True)
class SinkState:
    is_dummy: bool
    is_headset: bool
    """True for a USB or Bluetooth device, False for a built-in jack, loudspeaker or HDMI port."""
    is_muted: bool
    volume: float
    """Of the louder channel, on the cubic scale that wpctl and pactl show: 1 is 0 dB and 0.4 is -24 dB."""

    @property
    def is_silent(self) -> bool:
        return self.is_muted or self.volume == 0


class SinkMonitor:
    """Runs on a daemon thread, since every call to a frozen server blocks."""

    def __init__(self) -> None:
        self.state: SinkState | None = None
        """None without a sound server, or if the stream bypasses it."""
        self.first_query_done = threading.Event()
        self._volume_requests: queue.SimpleQueue[float] = queue.SimpleQueue()
        self._is_state_stale = True

    def start(self) -> None:
        threading.Thread(target=self._poll_sink, name="sink-monitor", daemon=True).start()

    def request_volume(self, volume: float) -> None:
        """Unmute the sink and set it to `volume`, on the scale of `SinkState.volume`."""
        self._volume_requests.put(volume)

    def _poll_sink(self) -> None:
        try:
            import pulsectl  # PipeWire serves the same protocol through pipewire-pulse
        except (ImportError, OSError):  # OSError: libpulse is not installed, so neither server is
            self.first_query_done.set()
            return
        while True:
            with (
                suppress(pulsectl.PulseError, pulsectl.PulseDisconnected),
                pulsectl.Pulse("wearable", connect=False) as client,
            ):
                client.connect(autospawn=False)
                self._follow_server_events(client)
            self.state = None
            self.first_query_done.set()
            time.sleep(RECONNECT_DELAY_S)

    def _follow_server_events(self, client: Any) -> None:
        def mark_state_stale(_event: object) -> None:
            self._is_state_stale = True

        client.event_callback_set(mark_state_stale)
        client.event_mask_set("sink", "sink_input")
        self._is_state_stale = True
        while True:
            while not self._volume_requests.empty():
                _set_own_sink_volume(client, self._volume_requests.get())
            if self._is_state_stale:
                self._is_state_stale = False
                self.state = _query_own_sink_state(client)
                self.first_query_done.set()
            client.event_listen(timeout=VOLUME_REQUEST_POLL_S)


def _find_own_sink(client: Any) -> Any:
    """Return the pulsectl sink that this process's stream is linked to, or None."""
    process_id = str(os.getpid())
    # With PipeWire's own ALSA plugin, only the stream's client has the process id.
    client_indices = {
        info.index for info in client.client_list() if info.proplist.get("application.process.id") == process_id
    }
    sink_indices = {stream.sink for stream in client.sink_input_list() if stream.client in client_indices}
    return next((sink for sink in client.sink_list() if sink.index in sink_indices), None)


def _query_own_sink_state(client: Any) -> SinkState | None:
    sink = _find_own_sink(client)
    if sink is None:
        return None
    return SinkState(
        is_dummy=sink.name == DUMMY_SINK_NAME,
        is_headset=sink.proplist.get("device.bus") in HEADSET_BUSES or sink.name.startswith(HEADSET_NAME_PREFIXES),
        is_muted=bool(sink.mute),
        volume=max(sink.volume.values),
    )


def _set_own_sink_volume(client: Any, volume: float) -> None:
    """Keep the left-right balance, which may compensate for the wearer's hearing."""
    sink = _find_own_sink(client)
    if sink is None:
        return
    previous_volume = max(sink.volume.values)
    sink.volume.values = [
        volume * channel_volume / previous_volume if previous_volume else volume
        for channel_volume in sink.volume.values
    ]
    client.volume_set(sink, sink.volume)
    client.mute(sink, False)
