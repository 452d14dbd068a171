"""A simulated live camera that exposes frames on a fixed schedule, so that a slow reader receives old frames."""

import signal
import time
from collections import deque
from collections.abc import Callable, Iterator

from wearable.messages import Frame, ImageArray

_HISTORY_S = 10


class PacedCamera:
    """A `FrameSource` that raises SIGTERM after its last frame. All times are values of `time.monotonic`."""

    is_live = True
    skipped_frame_count = 0

    def __init__(self, get_image: Callable[[int], ImageArray], frame_count: int, fps: int) -> None:
        """`get_image` takes a frame index. It may raise `UserError` to simulate a disconnection."""
        self._get_image = get_image
        self._frame_count = frame_count
        self._fps = fps
        self._start_t: float | None = None
        self._delivery_and_exposure_times: deque[tuple[float, float]] = deque(maxlen=_HISTORY_S * fps)

    @property
    def elapsed_s(self) -> float:
        """Since the first frame."""
        return 0.0 if self._start_t is None else time.monotonic() - self._start_t

    def read_frames(self) -> Iterator[Frame]:
        """A second call, which models reopening the camera, resumes at the frame that is then due."""
        first_index = int(self.elapsed_s * self._fps)
        if self._start_t is None:
            self._start_t = time.monotonic()
        for index in range(first_index, self._frame_count):
            exposure_t = self._start_t + index / self._fps
            time.sleep(max(exposure_t - time.monotonic(), 0))
            image = self._get_image(index)
            self._delivery_and_exposure_times.append((time.monotonic(), exposure_t))
            yield Frame(0.0, image)
        signal.raise_signal(signal.SIGTERM)

    def find_exposure_time(self, stamp_t: float) -> float:
        """Return the exposure time of the frame that the pipeline stamped at `stamp_t`, just after its delivery."""
        history = tuple(self._delivery_and_exposure_times)  # The capture thread appends concurrently.
        earlier = [exposure_t for delivery_t, exposure_t in history if delivery_t <= stamp_t]
        return earlier[-1] if earlier else history[0][1]
