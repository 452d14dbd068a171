"""The offline pipeline: recorded frames through every stage, in one thread, on their own timestamps."""

import heapq
from collections.abc import Iterable, Iterator

from wearable.config import Settings
from wearable.messages import CameraModality, Frame
from wearable.recording.recorder import OutputOptions, open_recorder
from wearable.recording.walkway_overlay import make_walkway_overlay
from wearable.runtime.factory import PipelineFactory
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import iterate_frame_windows


def run_offline(
    frames: Iterable[Frame],
    detector: Detector,
    settings: Settings,
    outputs: OutputOptions,
    thermal: tuple[Iterable[Frame], Detector] | None = None,
) -> str:
    """Process every frame, and return a summary. `thermal` is a second camera's recording, on the same clock."""
    thermal_frames, thermal_detector = thermal or ((), None)
    factory = PipelineFactory(settings, detector, thermal_detector)
    perception_by_camera = {camera: factory.create_perception(camera) for camera in factory.cameras}
    engine = factory.create_engine()
    ended_cameras: set[CameraModality] = set()

    def iterate_windows(
        camera: CameraModality, camera_frames: Iterable[Frame]
    ) -> Iterator[tuple[CameraModality, list[Frame]]]:
        for window in iterate_frame_windows(camera_frames):
            yield camera, window
        ended_cameras.add(camera)

    streams = map(iterate_windows, factory.cameras, (frames, thermal_frames))
    frame_count = 0
    phrase_count = 0
    t = 0.0
    with open_recorder(outputs) as recorder:
        for camera, window in heapq.merge(*streams, key=lambda item: item[1][-1].t):
            observation, image = perception_by_camera[camera](window)
            frame_count += 1
            t = window[-1].t
            for cue in engine.step(t, observation, failed_cameras=ended_cameras):
                rendered_cue = factory.renderer.render_cue(cue)
                recorder.record_cue(rendered_cue)
                if rendered_cue.text is not None:
                    phrase_count += 1
            walkway = make_walkway_overlay(perception_by_camera[camera].class_mask, engine)
            recorder.record_frame(t, image, engine.hazards, observation.signals, camera if thermal else None, walkway)
    return f"Frames: {frame_count}, covering {t:.1f} s. Phrases spoken: {phrase_count}."
