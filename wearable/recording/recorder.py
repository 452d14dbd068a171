"""The transcript and the output files of one run: events, audio and annotated video."""

import json
import os
import wave
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wearable.errors import UserError
from wearable.feedback.renderer import RenderedCue
from wearable.feedback.samples import SAMPLE_RATE
from wearable.io.files import atomic_write, wrap_write_errors
from wearable.io.mixer import BYTES_PER_FRAME, CHANNEL_COUNT, Mixer, encode_pcm16
from wearable.io.outputs import ANNOTATED_VIDEO, EVENT_LOG, WAV_AUDIO, check_outputs
from wearable.messages import CameraModality, Hazard, ImageArray, Signal
from wearable.recording.overlay import annotate_frame
from wearable.recording.side_by_side import SideBySideView
from wearable.recording.walkway_overlay import WalkwayOverlay, draw_walkway

if TYPE_CHECKING:
    from wearable.recording.video_writer import VideoWriter

CAPTION_DURATION_S = 2.0
SYNC_INTERVAL_S = 0.5
"""How often a crash-safe recorder forces its files to the disk."""


@dataclass(frozen=True)
class OutputOptions:
    events: Path | None = None
    audio: Path | None = None
    video: Path | None = None
    banner: str = ""
    """Text drawn on every frame of the video."""

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.events, self.audio, self.video) if path]

    def validate_paths(self, inputs: Iterable[object]) -> None:
        """Raise UserError if an output would replace one of `inputs`, another output, or a file of another kind."""
        check_outputs([(self.events, EVENT_LOG), (self.audio, WAV_AUDIO), (self.video, ANNOTATED_VIDEO)], inputs)


class RunRecorder:
    """Print each cue, and write the files of `outputs` to their `temporary_paths`. Timestamps must not decrease.

    With `is_crash_safe`, the temporary files stay readable, and nearly complete, after SIGKILL or a power cut.
    """

    def __init__(self, outputs: OutputOptions, temporary_paths: Mapping[Path, Path], is_crash_safe: bool) -> None:
        self._outputs = outputs
        self._temporary_paths = temporary_paths
        self._is_crash_safe = is_crash_safe
        self._writers = ExitStack()
        self._mixer = Mixer(SAMPLE_RATE)
        self._sample_count = 0
        self._last_sync_t = 0.0
        self._caption = ""
        self._caption_t = 0.0
        self._side_by_side_view = SideBySideView()
        self._video_writer: VideoWriter | None = None
        if outputs.events:
            with wrap_write_errors(outputs.events):
                self._events_file = temporary_paths[outputs.events].open("w", encoding="utf-8", buffering=1)
            self._register_close(outputs.events, self._events_file.close)
        if outputs.audio:
            self._wave_writer = wave.Wave_write(str(temporary_paths[outputs.audio]))
            self._wave_writer.setnchannels(CHANNEL_COUNT)
            self._wave_writer.setsampwidth(2)
            self._wave_writer.setframerate(SAMPLE_RATE)
            self._register_close(outputs.audio, self._wave_writer.close)

    def record_cue(self, rendered_cue: RenderedCue) -> None:
        t = rendered_cue.cue.t
        self._caption = rendered_cue.format_caption(english=True)  # OpenCV draws only ASCII
        self._caption_t = t
        print(f"{t:.1f} s, {rendered_cue.format_caption()}", flush=True)
        if self._outputs.events:
            with wrap_write_errors(self._outputs.events):
                self._events_file.write(json.dumps(rendered_cue.to_event_record()) + "\n")
        self.advance_to(t)
        if rendered_cue.stereo is not None:
            self._mixer.play_pcm(encode_pcm16(rendered_cue.stereo))

    def record_frame(
        self,
        t: float,
        image: ImageArray,
        hazards: Sequence[Hazard],
        signals: Sequence[Signal],
        panel_camera: CameraModality | None = None,
        walkway: WalkwayOverlay | None = None,
    ) -> None:
        """With `panel_camera`, the video shows two cameras side by side, and `image` is from that camera."""
        if video_path := self._outputs.video:
            if walkway:
                image = draw_walkway(image, walkway)
            if panel_camera:
                image, hazards, signals = self._side_by_side_view.compose_frame(
                    panel_camera, t, image, hazards, signals
                )
            caption = self._caption if t - self._caption_t < CAPTION_DURATION_S else ""
            annotated_image = annotate_frame(image, hazards, signals, t, caption, self._outputs.banner)
            with wrap_write_errors(video_path):
                if self._video_writer is None:
                    self._video_writer = self._open_video_writer(video_path, (image.shape[1], image.shape[0]))
                self._video_writer.write_frame(t, annotated_image)
        self.advance_to(t)

    def advance_to(self, t: float) -> None:
        """Write the audio up to time `t`, and sync the files if that is due."""
        if self._outputs.audio or self._outputs.video:
            while (missing_count := round(t * SAMPLE_RATE) - self._sample_count) > 0:
                self._write_audio_block(min(missing_count, SAMPLE_RATE))
        if self._is_crash_safe and t - self._last_sync_t >= SYNC_INTERVAL_S:
            self._last_sync_t = t
            self._sync_files()

    def finish_files(self) -> None:
        """Let the last sound end, and close the files."""
        if self._outputs.video and not self._video_writer:
            raise UserError(f"No frame arrived, so {self._outputs.video} was not written. Check the camera.")
        self.advance_to((self._sample_count + self._mixer.pending_frame_count) / SAMPLE_RATE)
        self.close()

    def keep_partial_files(self) -> list[Path]:
        """Stop writing files, rename those that hold data so that they are not deleted, and return the new paths."""
        kept_paths = []
        for _, temporary_path in self._list_regular_files():
            with suppress(OSError):
                if temporary_path.stat().st_size:
                    kept_paths.append(temporary_path.rename(temporary_path.with_stem(f"{temporary_path.stem}.kept")))
        self._outputs = OutputOptions()
        return kept_paths

    def abandon_writers(self) -> None:
        """Make `close` skip the writers, because another thread is blocked inside one."""
        self._writers.pop_all()

    def close(self) -> None:
        self._writers.close()

    def _open_video_writer(self, path: Path, size: tuple[int, int]) -> "VideoWriter":
        from wearable.recording.video_writer import VideoWriter  # FFmpeg costs import time and memory

        writer = VideoWriter(self._temporary_paths[path], size, is_fragmented=self._is_crash_safe)
        self._register_close(path, writer.close)
        for start in range(0, self._sample_count, SAMPLE_RATE):  # the time before the first frame
            writer.write_audio(bytes(min(self._sample_count - start, SAMPLE_RATE) * BYTES_PER_FRAME))
        return writer

    def _write_audio_block(self, sample_count: int) -> None:
        pcm = self._mixer.read_pcm(sample_count)
        self._sample_count += sample_count
        if self._outputs.audio:
            with wrap_write_errors(self._outputs.audio):
                self._wave_writer.writeframes(pcm)  # also updates the length in the header
        if self._outputs.video and self._video_writer:
            with wrap_write_errors(self._outputs.video):
                self._video_writer.write_audio(pcm)

    def _list_regular_files(self) -> list[tuple[Path, Path]]:
        """Return each output path with its temporary path. A pipe or a device has none, and is omitted."""
        pairs = [(path, self._temporary_paths[path]) for path in self._outputs.paths]
        return [(path, temporary_path) for path, temporary_path in pairs if temporary_path != path]

    def _sync_files(self) -> None:
        for path, temporary_path in self._list_regular_files():
            with wrap_write_errors(path), temporary_path.open("r+b") as file:
                os.fsync(file.fileno())

    def _register_close(self, path: Path, close_writer: Callable[[], None]) -> None:
        self._writers.callback(wrap_write_errors(path)(close_writer))


@contextmanager
def open_recorder(outputs: OutputOptions, is_crash_safe: bool = False) -> Generator[RunRecorder]:
    """Yield a recorder whose files replace existing ones only if the block completes without an exception."""
    with ExitStack() as resources:
        temporary_paths = {path: resources.enter_context(atomic_write(path)) for path in outputs.paths}
        recorder = RunRecorder(outputs, temporary_paths, is_crash_safe)
        resources.callback(recorder.close)
        yield recorder
        try:
            recorder.finish_files()
        except UserError as error:
            if not is_crash_safe:
                raise
            raise UserError(append_partial_paths(str(error), recorder.keep_partial_files())) from error


def append_partial_paths(message: str, partial_paths: Sequence[Path]) -> str:
    """Return `message`, followed by one sentence for each result of `RunRecorder.keep_partial_files`."""
    return " ".join([message, *(f"The partial file is {path}." for path in partial_paths)])
