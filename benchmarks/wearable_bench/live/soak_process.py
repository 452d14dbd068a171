"""The process that `wearable bench soak` monitors: the live pipeline, with a camera that loops a one-minute lap.

Usage: python -m wearable_bench.live.soak_process DIRECTORY SECONDS

It appends a JSON line to DIRECTORY/trace.jsonl for each guidance step with an observation or a cue. The keys are `t`
(`time.monotonic`), `lap`, `cues` (pairs of key and earcon) and, with an observation, `age_s` (since its exposure).
"""

import json
import sys
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2

from wearable.config import FlightSettings, Settings
from wearable.demo.scene import generate_demo_frames
from wearable.errors import UserError
from wearable.events import CUE_SPECS, CueKey
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import Cue, ImageArray
from wearable.recording.flight import recorder
from wearable.recording.flight.entries import FlightStep
from wearable.recording.recorder import OutputOptions
from wearable.runtime.heap import limit_malloc_arenas
from wearable.runtime.live import run_live
from wearable.vision.inference.detector import Detector
from wearable_bench.live.paced_camera import PacedCamera
from wearable_bench.live.scenes import render_empty_street

LAP_DURATION_S = 60
TRACE_FILE_NAME = "trace.jsonl"
EXPECTED_CUES_PER_LAP = (CueKey.NOTICE, CueKey.URGENT, CueKey.WALK_STARTED, CueKey.STALLED, CueKey.RECOVERED)
_FPS = 15
_FRAMES_PER_LAP = _FPS * LAP_DURATION_S
_DISCONNECT_START_S = 45
_DISCONNECT_END_S = 48


def write_lap_frames(directory: Path) -> None:
    """Write the 30-second demo, followed by an empty street, as numbered JPEG files."""
    jpegs = [cv2.imencode(".jpg", frame.image)[1] for frame in generate_demo_frames()]
    empty_street_jpegs = [cv2.imencode(".jpg", image)[1] for image in render_empty_street()]
    jpegs += islice(cycle(empty_street_jpegs), _FRAMES_PER_LAP - len(jpegs))
    for index, jpeg in enumerate(jpegs):
        jpeg.tofile(directory / f"{index}.jpg")


def _read_lap_frame(directory: Path, frame_index: int) -> ImageArray:
    index_in_lap = frame_index % _FRAMES_PER_LAP
    if _DISCONNECT_START_S <= index_in_lap / _FPS < _DISCONNECT_END_S:
        raise UserError("The camera is unplugged.")
    image = cv2.imread(str(directory / f"{index_in_lap}.jpg"))
    assert image is not None
    return image


def _run_traced_pipeline(directory: Path, duration_s: float) -> None:
    limit_malloc_arenas()
    detector = Detector()
    camera = PacedCamera(partial(_read_lap_frame, directory), round(duration_s * _FPS), _FPS)
    # The smallest size limit makes the flight log delete old segments throughout the run.
    settings = Settings(flight=FlightSettings(str(directory / "flight"), megabytes=1))
    original_execute_step = recorder.execute_step

    def execute_and_trace_step(engine: GuidanceEngine, step: FlightStep) -> list[Cue]:
        clock_offset_s = time.monotonic() - step.now
        cues = original_execute_step(engine, step)
        decision_t = time.monotonic()
        if step.observation or cues:
            record = {
                "t": decision_t,
                "lap": int(camera.elapsed_s // LAP_DURATION_S),
                "cues": [(cue.key, CUE_SPECS[cue.key].earcon if cue.is_audible else None) for cue in cues],
            }
            if step.observation:
                record["age_s"] = decision_t - camera.find_exposure_time(step.observation.t + clock_offset_s)
            print(json.dumps(record), file=trace_file)
        return cues

    recorder.execute_step = execute_and_trace_step  # Importing unittest.mock would add to the measured memory.
    with (directory / TRACE_FILE_NAME).open("a", buffering=1) as trace_file:
        run_live(camera, detector, settings, OutputOptions(directory / "events.jsonl"), mute=False)


if __name__ == "__main__":
    _run_traced_pipeline(Path(sys.argv[1]), float(sys.argv[2]))
