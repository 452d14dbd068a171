"""Supervised frame capture, for the wearable's cameras and the roadside controller's."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from wearable.errors import UserError
from wearable.messages import MAX_SHUTTER_PAUSE_S, Frame
from wearable.runtime.supervised_thread import JobAttempt, SupervisedThread

OPEN_TIMEOUT_S = 8.0
"""From opening a camera to its first frame."""
FRAME_TIMEOUT_S = 2.5
"""Without a new image, beyond the shutter pause. The drivers' own timeouts are shorter, but can fail."""


class CaptureThread(SupervisedThread):
    """Read frames on a thread, and pass each to `on_frame(frame, is_first_since_open)`.

    A live source's frames are stamped with `clock`, and it is reopened whenever it fails, hangs or freezes. A recording
    is read once, each frame when `clock` reaches its timestamp, and then `on_end` is called, also after an error.
    """

    def __init__(
        self,
        read_frames: Callable[[], Iterable[Frame]],
        is_live: bool,
        clock: Callable[[], float],
        on_frame: Callable[[Frame, bool], None],
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self._read_frames = read_frames
        self.is_live = is_live
        self._clock = clock
        self._on_frame = on_frame
        self._on_end = on_end
        self._frame_timeout_s = FRAME_TIMEOUT_S + MAX_SHUTTER_PAUSE_S
        self._frozen_since_t = math.inf
        self.is_disconnected = False
        """The live source has failed, and has delivered no frame since."""
        super().__init__("camera", self._capture_live if is_live else self._capture_recording, restart_on_exit=is_live)

    def report_image_state(self, t: float, is_frozen: bool, max_shutter_pause_s: float) -> None:
        """Record perception's result at time `t`. A camera that stays frozen times out as if it had stopped."""
        self._frame_timeout_s = FRAME_TIMEOUT_S + max_shutter_pause_s
        self._frozen_since_t = min(self._frozen_since_t, t) if is_frozen else math.inf

    def _capture_recording(self, attempt: JobAttempt) -> None:
        try:
            for index, frame in enumerate(self._read_frames()):
                if attempt.cancel_event.wait(max(frame.t - self._clock(), 0)):
                    return
                self._on_frame(frame, index == 0)
        finally:
            self._on_end()

    def _capture_live(self, attempt: JobAttempt) -> None:
        attempt.set_timeout(OPEN_TIMEOUT_S)
        opened_t = self._clock()
        try:
            with suppress(UserError):  # the missing frames are announced as a fault for as long as this lasts
                for index, frame in enumerate(self._read_frames()):
                    now = self._clock()
                    attempt.set_timeout(self._frame_timeout_s)
                    frozen_duration_s = now - max(self._frozen_since_t, opened_t)
                    if attempt.is_cancelled or frozen_duration_s > self._frame_timeout_s:
                        return
                    self.is_disconnected = False
                    self._on_frame(replace(frame, t=now), index == 0)
        finally:
            if not attempt.is_cancelled:
                self.is_disconnected = True
