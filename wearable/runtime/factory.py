"""The one place that constructs the stages of a pipeline from the settings."""

import copy

from wearable.config import Preferences, Settings
from wearable.feedback.renderer import CueRenderer
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import CameraModality
from wearable.recording.flight.entries import EngineArguments
from wearable.vision.crossing.detector import CrossingDetector
from wearable.vision.inference.detector import Detector
from wearable.vision.pipeline import PerceptionPipeline
from wearable.vision.walkway.perception import SegmentFunction, WalkwayPerception
from wearable.vision.walkway.segmenter import WalkwaySegmenter

_MIN_DECODED_SCORE = 0.1
"""Well below the tracker's threshold. Weaker boxes would add only decoding time to guidance."""


def _drop_weak_boxes(detector: Detector) -> Detector:
    """Return a copy that shares the network."""
    detector = copy.copy(detector)
    detector.conf = max(detector.conf, _MIN_DECODED_SCORE)
    return detector


class PipelineFactory:
    """Build perception, guidance and the cue renderer, identically for live runs, offline runs and benchmarks.

    `detector` belongs to the primary camera, which is visible or thermal. `thermal_detector` adds a second camera.
    The constructor loads the voice pack and every other model, so that a bad one is reported before a run starts.
    """

    def __init__(self, settings: Settings, detector: Detector, thermal_detector: Detector | None = None) -> None:
        self._settings = settings
        self._detector = _drop_weak_boxes(detector)
        self._thermal_detector = thermal_detector and _drop_weak_boxes(thermal_detector)
        self.segment_walkway: SegmentFunction | None = None
        if detector.info.camera == "visible":
            self.segment_walkway = WalkwaySegmenter(settings.walkway.model, settings.detector.threads).segment
        self._class_definitions = detector.info.class_definitions
        if thermal_detector:
            self._class_definitions = (*thermal_detector.info.class_definitions, *self._class_definitions)
        self.renderer = CueRenderer(settings, class_definitions=self._class_definitions)
        self._unused_crossing_detector = CrossingDetector(settings.crossing)
        self._crossing_detector = self._unused_crossing_detector

    @property
    def cameras(self) -> tuple[CameraModality, ...]:
        """The primary camera first."""
        if self._thermal_detector:
            return self._detector.info.camera, "thermal"
        return (self._detector.info.camera,)

    @property
    def is_at_crossing(self) -> bool:
        """Whether the primary camera's newest perception pipeline is searching for, or following, a crossing."""
        return self._crossing_detector.at_crossing

    def create_perception(self, camera: CameraModality | None = None) -> PerceptionPipeline:
        """Return a pipeline with no history for `camera`, which defaults to the primary camera."""
        if self._thermal_detector and camera == "thermal":
            return PerceptionPipeline(self._thermal_detector, self._settings.thermal_camera)
        # A copy shares the networks but no state: an abandoned thread may still be using the previous one.
        self._crossing_detector = copy.copy(self._unused_crossing_detector)
        segment = self.segment_walkway
        walkway = WalkwayPerception(segment, self._settings.camera.height_m) if segment else None
        return PerceptionPipeline(self._detector, self._settings.camera, self._crossing_detector, walkway)

    def get_engine_arguments(
        self, announce_ready: bool = False, preferences: Preferences | None = None
    ) -> EngineArguments:
        return EngineArguments(
            settings=self._settings,
            announce_ready=announce_ready,
            cameras=self.cameras,
            preferences=preferences,
            class_definitions=self._class_definitions,
        )

    def create_engine(self) -> GuidanceEngine:
        """Return an engine for recorded frames. A live run's engine is created by its `FlightRecorder`."""
        return self.get_engine_arguments().create_engine(self.renderer.get_duration_s)
