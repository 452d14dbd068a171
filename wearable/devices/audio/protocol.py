"""The messages between `AudioOutput` and its playback process.

To the process, on its stdin: MESSAGE_HEADER followed by a payload.
From the process, on its stdout: one JSON object per line. `{"sink": SinkState or null}` is a heartbeat, sent only while
the device consumes samples. `{"error": text}` is the last line if the device cannot be opened.
"""

import struct
from enum import IntEnum

MESSAGE_HEADER = struct.Struct("<BI")
"""The `MessageType` and the payload's size in bytes."""
VOLUME_PAYLOAD = struct.Struct("<d")
PORTAUDIO_MISSING_ERROR = "no PortAudio"


class MessageType(IntEnum):
    HEARTBEAT = 0
    """No payload. Any other message also counts as a heartbeat."""
    PLAY = 1
    """PCM that pre-empts the current sound."""
    SET_ALARM = 2
    """PCM to play whenever heartbeats stop."""
    SET_SINK_VOLUME = 3
    """VOLUME_PAYLOAD."""
