"""An MP4 writer: H.264 at a variable frame rate, with stereo AAC audio."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from wearable.feedback.samples import SAMPLE_RATE
from wearable.io.outputs import ANNOTATED_VIDEO_TAG
from wearable.messages import ImageArray

_VIDEO_TIME_BASE = Fraction(1, 1000)
_ENCODER_OPTIONS = {"preset": "veryfast", "bf": "0"}
_LOW_DELAY_ENCODER_OPTIONS = _ENCODER_OPTIONS | {"tune": "zerolatency"}
"""No lookahead, which at 5 frames a second would hold several seconds in memory."""
_FRAGMENTED_MUXER_OPTIONS = {
    # Self-contained fragments while writing, turned into an ordinary MP4 by close().
    "movflags": "hybrid_fragmented+delay_moov",
    "frag_duration": "400000",  # microseconds
    "max_interleave_delta": "300000",  # microseconds for which audio waits when the camera has stopped
    "flush_packets": "1",
}


class VideoWriter:
    """`size` is width and height in pixels. With `is_fragmented`, the file plays even if `close` is never called."""

    def __init__(self, path: Path, size: tuple[int, int], is_fragmented: bool = False) -> None:
        muxer_options = _FRAGMENTED_MUXER_OPTIONS if is_fragmented else {}
        encoder_options = _LOW_DELAY_ENCODER_OPTIONS if is_fragmented else _ENCODER_OPTIONS
        self._container = av.open(str(path.absolute()), "w", format="mp4", container_options=muxer_options)
        self._container.metadata["comment"] = ANNOTATED_VIDEO_TAG
        self._video_stream = self._container.add_stream("h264", rate=30, options=encoder_options)
        width, height = size
        self._size = (width + width % 2, height + height % 2)  # yuv420p needs even dimensions
        codec = self._video_stream.codec_context
        codec.width, codec.height = self._size
        codec.pix_fmt = "yuv420p"
        codec.time_base = _VIDEO_TIME_BASE
        self._audio_stream = self._container.add_stream("aac", rate=SAMPLE_RATE, layout="stereo")
        self._last_video_pts = -1
        self._sample_count = 0

    def write_frame(self, t: float, image: ImageArray) -> None:
        """Add `image`, (height, width, 3) uint8 BGR, at time `t` in seconds."""
        frame = av.VideoFrame.from_ndarray(np.asarray(cv2.resize(image, self._size), np.uint8), format="bgr24")
        self._last_video_pts = max(round(t / _VIDEO_TIME_BASE), self._last_video_pts + 1)
        frame.pts = self._last_video_pts
        frame.time_base = _VIDEO_TIME_BASE
        self._container.mux(self._video_stream.encode(frame))

    def write_audio(self, pcm: bytes) -> None:
        """Append interleaved stereo int16 samples at SAMPLE_RATE."""
        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, np.int16)[None], format="s16", layout="stereo")
        frame.sample_rate = SAMPLE_RATE
        frame.pts = self._sample_count
        frame.time_base = Fraction(1, SAMPLE_RATE)
        self._sample_count += frame.samples
        self._container.mux(self._audio_stream.encode(frame))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._video_stream.encode(None))
            self._container.mux(self._audio_stream.encode(None))
