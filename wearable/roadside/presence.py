"""Estimates which mobility groups are on the crossing, from one camera."""

from collections.abc import Mapping

from wearable.roadside.groups import MobilityGroup
from wearable.roadside.messages import CameraResult, RoadsideFault
from wearable.roadside.polygon import Polygon, contains_point
from wearable.roadside.site import ExtensionRules
from wearable.roadside.tracker import PedestrianTracker, get_foot_point


class PresenceEstimator:
    """A group becomes absent only through usable frames without it, never through elapsed time alone."""

    def __init__(self, polygon: Polygon, rules: ExtensionRules, groups: Mapping[str, MobilityGroup]) -> None:
        self._polygon = polygon
        self._rules = rules
        self._groups = groups
        self._tracker = PedestrianTracker(polygon, rules.absence_s) if rules.tracking else None
        self._tracked_groups: set[MobilityGroup] = set()
        self._miss_counts: dict[MobilityGroup, int] = {"unseen": 0}
        """Consecutive frames without a detection, for each group that is still present."""
        self._last_usable_t = 0.0
        self._timeout_s = rules.camera_timeout_s
        self._last_frame_fault: tuple[float, RoadsideFault] = (0.0, "no_picture")

    def update_camera(self, result: CameraResult) -> None:
        if isinstance(detections := result.detections_or_fault, str):
            self._last_frame_fault = result.t, detections
            return
        if self.get_fault(result.t):
            self._miss_counts["unseen"] = 0
        self._last_usable_t = result.t
        self._timeout_s = max(self._rules.camera_timeout_s, result.max_shutter_pause_s)
        boxes = zip(detections.labels, detections.boxes.tolist(), detections.scores.tolist(), strict=True)
        people = [(self._groups[label], box, score) for label, box, score in boxes if label in self._groups]
        if self._tracker:
            people = self._tracker.update_tracks(result.t, people)
            self._tracked_groups = self._tracker.get_present_groups()
        self._miss_counts = {
            group: count + 1 for group, count in self._miss_counts.items() if count + 1 < self._rules.absence_frames
        }
        self._miss_counts |= {
            group: 0 for group, box, _ in people if contains_point(self._polygon, *get_foot_point(box))
        }

    def get_present_groups(self, now: float) -> set[MobilityGroup]:
        unseen_groups: set[MobilityGroup] = {"unseen"} if self.get_fault(now) else set()
        return self._miss_counts.keys() | self._tracked_groups | unseen_groups

    def get_fault(self, now: float) -> RoadsideFault | None:
        fault_t, fault = self._last_frame_fault
        if now - self._last_usable_t <= self._timeout_s:
            return None
        return fault if now - fault_t <= self._timeout_s else "no_picture"

    def reset_if_failed(self, now: float) -> None:
        """Forget a failed camera's last detections. Called outside green, so that they affect one green phase only."""
        if self.get_fault(now):
            self._miss_counts = {}
            self._tracked_groups = set()
