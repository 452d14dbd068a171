"""The interface shared by cameras and recordings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from wearable.messages import Frame


class FrameSource(Protocol):
    is_live: bool
    """A live source yields frames in real time, and the consumer sets `Frame.t`."""
    skipped_frame_count: int
    """How many frames could not be decoded. The source has logged them."""

    def read_frames(self) -> Iterator[Frame]:
        """A live source's iterator ends when the camera fails. Another call reopens it, or raises `UserError`."""


class TimeShiftedSource:
    """A recording that started `offset_s` after a reference recording, with timestamps on the reference's clock."""

    is_live = False

    def __init__(self, source: FrameSource, offset_s: float) -> None:
        self._source = source
        self._offset_s = offset_s
        self.skipped_frame_count = 0

    def read_frames(self) -> Iterator[Frame]:
        for frame in self._source.read_frames():
            shifted_t = frame.t + self._offset_s
            if shifted_t >= 0:
                yield replace(frame, t=shifted_t)
        self.skipped_frame_count = self._source.skipped_frame_count
