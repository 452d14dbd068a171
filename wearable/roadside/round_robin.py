"""One capture thread for each camera, and one thread on which the detector takes their newest frames in turn."""

import queue
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from wearable.errors import UserError
from wearable.messages import Frame
from wearable.roadside.cameras import FrameProcessor, SiteCamera
from wearable.roadside.messages import CameraResult
from wearable.runtime.capture import CaptureThread
from wearable.runtime.supervised_thread import JobAttempt, SupervisedThread
from wearable.vision.inference.detector import Detector

_IDLE_POLL_INTERVAL_S = 0.005
_CLOSE_TIMEOUT_S = 0.5


class RoundRobinDetector:
    def __init__(self, cameras: Sequence[SiteCamera], detector: Detector, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._processors = [FrameProcessor(camera.polygon, detector) for camera in cameras]
        self._latest_frames: dict[int, Frame] = {}
        self._results: queue.SimpleQueue[tuple[int, CameraResult]] = queue.SimpleQueue()
        self._round_start_t = clock()
        self._detection_thread = SupervisedThread("detector", self._run_detection_loop, restart_on_exit=False)
        self._capture_threads = [self._start_capture(index, camera) for index, camera in enumerate(cameras)]

    @property
    def is_finished(self) -> bool:
        """Whether every source was a recording, and has ended."""
        return all(not thread.is_live and thread.has_ended for thread in self._capture_threads)

    def get_round_elapsed_s(self) -> float:
        """Return the time that the detector has spent on its current round of the cameras."""
        return self._clock() - self._round_start_t

    def poll_results(self) -> list[tuple[int, CameraResult]]:
        """Return the new results with their camera indices, and reopen cameras that have failed. Call frequently.

        Raises the error of the detector or of a recording. A live camera's failure is not raised: the controller
        reports its missing frames, and the other cameras continue.
        """
        for thread in self._capture_threads:
            thread.check_health()
            if thread.error and not thread.is_live:
                raise thread.error
        if self._detection_thread.error:
            raise self._detection_thread.error
        return [self._results.get() for _ in range(self._results.qsize())]

    def close(self) -> None:
        threads = [self._detection_thread, *self._capture_threads]
        for thread in threads:
            thread.cancel()
        deadline = self._clock() + _CLOSE_TIMEOUT_S
        for thread in threads:
            thread.join(max(deadline - self._clock(), 0))  # a camera call can hang indefinitely

    def _start_capture(self, index: int, camera: SiteCamera) -> CaptureThread:
        def store_frame(frame: Frame, _is_first_since_open: bool) -> None:
            self._latest_frames[index] = replace(frame, t=self._clock())

        return CaptureThread(
            read_frames=lambda: camera.open_source().read_frames(),
            is_live=camera.recording is None or camera.recording.is_live,
            clock=self._clock,
            on_frame=store_frame,
        )

    def _run_detection_loop(self, attempt: JobAttempt) -> None:
        while not attempt.cancel_event.wait(0 if self._latest_frames else _IDLE_POLL_INTERVAL_S):
            self._round_start_t = self._clock()
            for index, process_frame in enumerate(self._processors):
                if not attempt.is_cancelled and (frame := self._latest_frames.pop(index, None)):
                    with suppress(UserError):  # an unusable frame counts as a missing one
                        self._results.put((index, process_frame(frame)))
