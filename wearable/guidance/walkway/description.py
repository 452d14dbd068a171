"""The first part of the describe button's answer: the surface underfoot, the path, a crosswalk and a signal."""

import math
from collections.abc import Sequence

from wearable.events import CueKey
from wearable.guidance.hazards.estimator import classify_direction
from wearable.messages import Cue, Hazard, HazardKind, Observation
from wearable.walkway_messages import WearerState

_UNDERFOOT_KEYS = {
    "sidewalk": CueKey.UNDERFOOT_SIDEWALK,
    "road": CueKey.UNDERFOOT_ROAD,
    "stairs": CueKey.UNDERFOOT_STAIRS,
}
_MAX_DETECTION_AGE_S = 1.0


class PathDescriber:
    def __init__(self) -> None:
        self._detections: dict[CueKey, tuple[float, float]] = {}
        """The time and the bearing in degrees of the latest crosswalk and signal."""

    def update(self, observation: Observation) -> None:
        if observation.crosswalk:
            self._detections[CueKey.DESCRIBED_CROSSWALK] = (observation.t, observation.crosswalk.bearing_deg)
        if observation.signals:
            centre_x = observation.image_size[0] / 2
            offset_px = min((signal.x - centre_x for signal in observation.signals), key=abs)
            bearing_deg = math.degrees(math.atan2(offset_px, observation.focal_px))
            self._detections[CueKey.DESCRIBED_SIGNAL] = (observation.t, bearing_deg)

    def describe_path(self, now: float, wearer_state: WearerState, hazards: Sequence[Hazard]) -> list[Cue]:
        """Return cues in speaking order. What is not known is left out, so an empty path is never claimed."""
        cues = []
        if wearer_state.underfoot:
            cues.append(Cue(now, _UNDERFOOT_KEYS[wearer_state.underfoot]))
        walkway_hazards = [hazard for hazard in hazards if hazard.kind is HazardKind.WALKWAY]
        if walkway_hazards:
            cues.append(Cue(now, CueKey.DESCRIBED, min(walkway_hazards, key=lambda hazard: hazard.distance_m)))
        for key in (CueKey.DESCRIBED_CROSSWALK, CueKey.DESCRIBED_SIGNAL):
            detected_t, bearing_deg = self._detections.get(key, (-math.inf, 0.0))
            if now - detected_t <= _MAX_DETECTION_AGE_S:
                cues.append(Cue(now, key, bearing_deg=bearing_deg, side=classify_direction(bearing_deg)))
        return cues
