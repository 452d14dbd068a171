"""Capture and perception on separate threads, so that neither a camera nor a network can block the decision loop."""

import math
import queue
import threading
from collections import deque
from collections.abc import Callable

from wearable.io.frame_source import FrameSource
from wearable.messages import Frame, ImageArray, Observation, PerceptionRequest
from wearable.runtime.capture import CaptureThread
from wearable.runtime.rate_limiter import FrameRateLimiter
from wearable.runtime.supervised_thread import JobAttempt, SupervisedThread
from wearable.vision.motion_detector import MotionDetector
from wearable.vision.pipeline import FRAME_WINDOW_SIZE, PerceptionPipeline
from wearable.walkway_messages import ClassMask

PERCEPTION_RESTART_TIMEOUT_S = 2.5
"""Perception that spends longer on one live frame is abandoned and created again."""
PERCEPTION_STALL_S = 0.5
"""Perception that has spent longer on the current frame is reported as failed."""
SLOW_FRAME_S = 0.35
"""With more time than this per frame, a walk reading expires between frames."""
MIN_SLOW_DURATION_S = 0.8
LATE_FRAME_S = 0.15
"""After one slow frame, the next counts as slow once it has taken this long."""
CLOSE_TIMEOUT_S = 2.0

PerceptionResult = tuple[Observation, ImageArray, ClassMask | None]
"""An observation, the denoised image that its boxes refer to, and the latest walkway mask."""


class CameraPipeline:
    """Run capture and perception for one camera.

    Pipelines that share `clock` and `output_queue` produce one stream of observations. `create_perception` is called at
    the start and after each failure. `get_request` is called from both threads, once for each frame.
    """

    def __init__(
        self,
        source: FrameSource,
        create_perception: Callable[[], PerceptionPipeline],
        clock: Callable[[], float],
        get_request: Callable[[], PerceptionRequest],
        output_queue: queue.SimpleQueue[PerceptionResult],
    ) -> None:
        self.is_live = source.is_live
        self._create_perception = create_perception
        self._clock = clock
        self._get_request = get_request
        self._output_queue = output_queue
        self._rate_limiter = FrameRateLimiter()
        self._motion_detector = MotionDetector()

        self._window_changed = threading.Condition()
        self._window: deque[Frame] = deque(maxlen=FRAME_WINDOW_SIZE)
        """Only the newest frames, so that slow perception skips frames instead of lagging."""
        self._has_new_frame = False
        self._has_input_ended = False

        self._has_perception_crashed = False
        self._busy_since_t = math.inf
        self._slow_since_t = math.inf
        self._slow_frame_count = 0

        self._capture_thread = CaptureThread(
            source.read_frames, self.is_live, clock, on_frame=self._add_frame, on_end=self._end_input
        )
        self._perception_thread = SupervisedThread("detector", self._run_perception, restart_on_exit=self.is_live)
        self._threads = (self._capture_thread, self._perception_thread)

    @property
    def error(self) -> Exception | None:
        """The permanent failure of either thread."""
        return self._capture_thread.error or self._perception_thread.error

    @property
    def is_finished(self) -> bool:
        """No further result will be queued: the recording has ended, or there is an `error`."""
        return self._perception_thread.has_ended or (self.is_live and self.error is not None)

    @property
    def has_failed(self) -> bool:
        """Whether missing observations are known to be a failure, and not a thermal camera's shutter pause."""
        is_stalled = self._clock() - self._busy_since_t > PERCEPTION_STALL_S
        has_no_input = self._capture_thread.is_disconnected or self._has_input_ended
        return has_no_input or self._has_perception_crashed or is_stalled

    @property
    def is_slow(self) -> bool:
        """Whether consecutive frames have been slow for MIN_SLOW_DURATION_S. A single slow frame does not count."""
        now = self._clock()
        has_recurred = self._slow_frame_count > 1 or now - self._busy_since_t > LATE_FRAME_S
        return has_recurred and now - self._slow_since_t > MIN_SLOW_DURATION_S

    def check_health(self) -> None:
        """Restart a thread that has failed or hung. Call frequently."""
        for thread in self._threads:
            thread.check_health()

    def close(self) -> None:
        for thread in self._threads:
            thread.cancel()
        self._end_input()
        for thread in self._threads:
            thread.join(CLOSE_TIMEOUT_S)

    def _add_frame(self, frame: Frame, is_first_since_open: bool) -> None:
        if is_first_since_open:
            self._motion_detector = MotionDetector()
        has_motion = self._motion_detector.detect_motion(frame)
        is_accepted = self._rate_limiter.accept_frame(frame.t, has_motion, self._get_request())
        with self._window_changed:
            if is_first_since_open:
                self._window.clear()  # frames before and after a reconnection are not consecutive
            self._window.append(frame)
            if is_accepted:
                self._has_new_frame = True
                self._window_changed.notify_all()

    def _end_input(self) -> None:
        with self._window_changed:
            self._has_input_ended = True
            self._window_changed.notify_all()

    def _wait_for_window(self) -> list[Frame]:
        """Return the newest frames once there is an unprocessed one, or an empty list at the end of the input."""
        with self._window_changed:
            self._window_changed.wait_for(lambda: self._has_new_frame or self._has_input_ended)
            if not self._has_new_frame:
                return []
            self._has_new_frame = False
            return list(self._window)

    def _run_perception(self, attempt: JobAttempt) -> None:
        try:
            perception = self._create_perception()
            while (window := self._wait_for_window()) and not attempt.is_cancelled:
                started_t = self._clock()
                self._busy_since_t = started_t
                attempt.set_timeout(PERCEPTION_RESTART_TIMEOUT_S if self.is_live else math.inf)
                observation, image = perception(window, self._get_request())
                attempt.set_timeout(math.inf)
                if attempt.is_cancelled:
                    return
                self._update_health(observation, started_t)
                self._output_queue.put((observation, image, perception.class_mask))
        except Exception:
            self._has_perception_crashed = True
            raise

    def _update_health(self, observation: Observation, started_t: float) -> None:
        self._busy_since_t = math.inf
        self._has_perception_crashed = False
        # A covered lens can repeat the same black image, and reopening the camera would not help.
        is_frozen = observation.is_repeated and not observation.is_blank
        self._capture_thread.report_image_state(started_t, is_frozen, observation.max_shutter_pause_s)
        if self._clock() - started_t > SLOW_FRAME_S:
            self._slow_frame_count += 1
            self._slow_since_t = min(self._slow_since_t, started_t)
        else:
            self._slow_frame_count = 0
            self._slow_since_t = math.inf
