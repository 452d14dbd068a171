"""Computes one crossing's extension request from its signal phase and camera results. Times are in seconds."""

import math
from collections.abc import Mapping

from wearable.roadside.groups import GROUP_PRIORITY, MobilityGroup
from wearable.roadside.messages import CameraResult, ExtensionRequest, PhaseUpdate, RoadsideFault
from wearable.roadside.phase_tracker import PhaseTracker
from wearable.roadside.presence import PresenceEstimator
from wearable.roadside.site import CrossingConfig, ExtensionRules

_HOLD_RELEASE_LEAD_S = 0.2
"""`hold` is released this early, so that a signal whose clock runs slightly ahead adds no extra second."""


class CrossingController:
    def __init__(self, crossing: CrossingConfig, rules: ExtensionRules, groups: Mapping[str, MobilityGroup]) -> None:
        self.crossing = crossing
        self._rules = rules
        self.phase_tracker = PhaseTracker(crossing.green_s)
        self._cameras = [PresenceEstimator(camera.polygon, rules, groups) for camera in crossing.camera]
        self._last_request = ExtensionRequest()

    def update_phase(self, phase: PhaseUpdate) -> None:
        self.phase_tracker.update_phase(phase)
        if self.phase_tracker.green_end_t is None:
            self._last_request = ExtensionRequest()
            for camera in self._cameras:
                camera.reset_if_failed(phase.t)

    def update_camera(self, camera_index: int, result: CameraResult) -> None:
        self._cameras[camera_index].update_camera(result)

    def get_present_groups(self, now: float) -> list[MobilityGroup]:
        """Return the groups on the crossing, sorted by descending maximum extension and then by priority."""
        groups = set[MobilityGroup]().union(*(camera.get_present_groups(now) for camera in self._cameras))
        return sorted(groups, key=lambda group: (-self._rules.get_max_extension_s(group), GROUP_PRIORITY.index(group)))

    def compute_request(self, now: float) -> ExtensionRequest:
        """Request each second of extension one second in advance, and withdraw it if the crossing empties first.

        The signal therefore always has a current request when it decides, with no notice period.
        """
        end_t = self.phase_tracker.green_end_t
        previous = self._last_request
        if end_t is None or not self.phase_tracker.is_green(now) or now >= end_t + self._rules.cap_s:
            return ExtensionRequest()
        started_s = max(math.floor(now - end_t) + 1, 0)
        extend_s = min(previous.extend_s, started_s)  # a second that has started is never withdrawn
        reason = previous.reason if extend_s else None
        present_groups = self.get_present_groups(now)
        if present_groups and (cap_s := self._rules.get_max_extension_s(present_groups[0])) >= started_s:
            extend_s = min(started_s + 1, cap_s)
            reason = present_groups[0]
        hold = extend_s > 0 and now < end_t + extend_s - _HOLD_RELEASE_LEAD_S
        # `louder` is latched for the rest of the green phase: a volume that followed the detector would mislead.
        louder = previous.louder or "visual" in present_groups
        self._last_request = ExtensionRequest(extend_s=extend_s, hold=hold, louder=louder, reason=reason)
        return self._last_request

    def get_faults(self, now: float) -> dict[int | None, RoadsideFault]:
        """Return the active faults by camera index. The key None is the signal phase."""
        monitors: list[tuple[int | None, PresenceEstimator | PhaseTracker]] = [
            *enumerate(self._cameras),
            (None, self.phase_tracker),
        ]
        return {index: fault for index, monitor in monitors if (fault := monitor.get_fault(now))}
