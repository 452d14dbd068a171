"""Recording on a background thread, so that a slow disk cannot delay a warning."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from functools import partial

from wearable.errors import UserError
from wearable.feedback.renderer import RenderedCue
from wearable.messages import CameraModality, Hazard, ImageArray, Signal
from wearable.recording.recorder import RunRecorder, append_partial_paths
from wearable.recording.walkway_overlay import WalkwayOverlay

log = logging.getLogger(__name__)
MAX_LAG_S = 0.5
"""Frames are dropped while the thread is further behind than this. That bounds memory, and what a power cut loses."""
STALL_TIMEOUT_S = 10.0
"""`close` abandons a thread that finishes no job in this time."""


class AsyncRecorder:
    """Queue the calls of a `RunRecorder`. After an error the partial files are kept, and the transcript continues."""

    def __init__(self, recorder: RunRecorder) -> None:
        self._recorder = recorder
        self._jobs: queue.SimpleQueue[tuple[float, Callable[[], None]] | None] = queue.SimpleQueue()
        self._current_job_t: float | None = None
        self._finished_job_count = 0
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run_jobs, name="recorder", daemon=True)
        self._thread.start()

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def record_cue(self, rendered_cue: RenderedCue) -> None:
        """A cue is never dropped."""
        self._jobs.put((rendered_cue.cue.t, partial(self._recorder.record_cue, rendered_cue)))

    def record_frame(
        self,
        t: float,
        image: ImageArray,
        hazards: Sequence[Hazard],
        signals: Sequence[Signal],
        panel_camera: CameraModality | None = None,
        walkway: WalkwayOverlay | None = None,
    ) -> None:
        if not self._is_lagging(t):
            self._jobs.put((t, partial(self._recorder.record_frame, t, image, hazards, signals, panel_camera, walkway)))

    def advance_to(self, t: float) -> None:
        """Keep the audio track and the files on disk current while no frame arrives."""
        if not self._is_lagging(t):
            self._jobs.put((t, partial(self._recorder.advance_to, t)))

    def close(self) -> None:
        """Finish the queued jobs. Raise any recording error, now that guidance no longer depends on this process."""
        self._jobs.put(None)
        while self._thread.is_alive():
            previous_count = self._finished_job_count
            self._thread.join(STALL_TIMEOUT_S)
            if self._thread.is_alive() and self._finished_job_count == previous_count:
                self._recorder.abandon_writers()
                self._handle_failure(
                    UserError(f"An output accepted no data for {STALL_TIMEOUT_S:g} s. Check its disk or pipe.")
                )
                break
        if self._error:
            raise self._error

    def _is_lagging(self, t: float) -> bool:
        current_job_t = self._current_job_t
        return current_job_t is not None and t - current_job_t > MAX_LAG_S

    def _run_jobs(self) -> None:
        while item := self._jobs.get():
            self._current_job_t, job = item
            try:
                job()
            except Exception as error:
                self._handle_failure(error)
            self._current_job_t = None
            self._finished_job_count += 1

    def _handle_failure(self, error: Exception) -> None:
        if self._error is None:
            self._error = error
            partial_paths = self._recorder.keep_partial_files()
            log.error("%s", append_partial_paths("Recording has failed; guidance continues.", partial_paths))
