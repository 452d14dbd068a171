"""The hazard source for detected objects, which fuses the tracks of one or two cameras.

Each camera has its own tracker: time to contact comes from the growth of a box, and two cameras' boxes of one person
differ by more than that growth. Associated tracks then share one hazard id, under which they are announced once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wearable.config import Settings
from wearable.events import CUE_SPECS, CueKey
from wearable.guidance.hazards.crowd import CrowdMonitor
from wearable.guidance.hazards.estimator import HazardConfig, HazardEstimator
from wearable.guidance.id_allocator import IdAllocator
from wearable.guidance.tracking.camera_association import AngularBoxes, compute_cost_matrix, solve_assignment
from wearable.messages import CameraModality, Hazard, Observation, WarningLevel
from wearable.object_classes import EMPTY_CLASS_TABLE, ClassTable

_PREVIOUS_MATCH_COST_FACTOR = 0.5
_MAX_YAW_EXTRAPOLATION_S = 0.15
_IDENTITY_TIMEOUT_S = 10.0
_MAX_HAZARD_AGE_S = CUE_SPECS[CueKey.NOTICE].lifetime_s
_TrackKey = tuple[CameraModality, int]


@dataclass(eq=False)
class _Identity:
    """One physical object, which either camera or both may track."""

    hazard_id: int
    last_seen_t: float
    max_level: WarningLevel = WarningLevel.NONE
    split_from_id: int | None = None


class MovingObjectSource:
    def __init__(
        self,
        settings: Settings,
        cameras: Sequence[CameraModality],
        id_allocator: IdAllocator,
        crowd_monitor: CrowdMonitor,
        config: HazardConfig,
        class_table: ClassTable = EMPTY_CLASS_TABLE,
    ) -> None:
        self._mount = settings.thermal
        self._primary_camera = cameras[0]
        self._is_dual = len(cameras) > 1
        self._id_allocator = id_allocator
        self._crowd_monitor = crowd_monitor
        # With one camera, track ids are the hazard ids. With two, each tracker has ids of its own.
        primary_estimator = HazardEstimator(
            settings.camera.height_m,
            profile=settings.profile,
            config=config,
            id_allocator=None if self._is_dual else id_allocator,
            class_table=class_table,
        )
        self._estimators = {self._primary_camera: primary_estimator}
        if self._is_dual:
            self._estimators["thermal"] = HazardEstimator(
                settings.thermal_camera.height_m,
                right_deg=self._mount.right_deg,
                up_deg=self._mount.up_deg,
                profile=settings.profile,
                config=config,
                class_table=class_table,
            )
        self.head_pose = primary_estimator.head_pose
        self._latest_frames: dict[CameraModality, tuple[float, list[Hazard]]] = {}
        """The time and the hazards of each camera's latest frame."""
        self._identities: dict[_TrackKey, _Identity] = {}
        self._newest_t = -math.inf

    def update(self, observation: Observation) -> None:
        camera = observation.camera if self._is_dual else self._primary_camera
        hazards = self._estimators[camera].update(observation, self._crowd_monitor.is_crowded)
        self._latest_frames[camera] = observation.t, hazards
        if self._is_dual:
            self._newest_t = max(self._newest_t, observation.t)  # the slower camera reports an earlier time
            self._update_identities(self._newest_t)

    def get_hazards(self, now: float) -> list[Hazard]:
        """Where the two cameras disagree about an object, the more severe estimate is returned."""
        if not self._is_dual:
            return [extrapolate_hazard(hazard, age_s) for _, hazard, age_s in self._list_fresh_hazards(now)]
        estimates_by_id: dict[int, list[Hazard]] = {}
        for camera, hazard, age_s in self._list_fresh_hazards(now):
            identity = self._identities[camera, hazard.hazard_id]
            estimate = replace(
                extrapolate_hazard(hazard, age_s), hazard_id=identity.hazard_id, split_from_id=identity.split_from_id
            )
            estimates_by_id.setdefault(identity.hazard_id, []).append(estimate)
        return [_select_most_severe(estimates) for estimates in estimates_by_id.values()]

    def get_frame_hazards(self, observation: Observation) -> list[Hazard]:
        if not self._is_dual:
            return [hazard for _, hazards in self._latest_frames.values() for hazard in hazards]
        boxes_by_id = {
            self._identities[camera, hazard.hazard_id].hazard_id: hazard.box
            for camera, hazard, _ in self._list_fresh_hazards(observation.t)
            if camera == observation.camera
        }
        return [replace(hazard, box=boxes_by_id.get(hazard.hazard_id)) for hazard in self.get_hazards(observation.t)]

    def _list_fresh_hazards(self, now: float) -> list[tuple[CameraModality, Hazard, float]]:
        """Return the camera, the hazard and its age in seconds, for every camera whose latest frame is recent."""
        return [
            (camera, hazard, now - frame_t)
            for camera, (frame_t, hazards) in self._latest_frames.items()
            if max(now, self._newest_t) - frame_t <= _MAX_HAZARD_AGE_S
            for hazard in hazards
        ]

    def _update_identities(self, t: float) -> None:
        identities = {
            key: identity
            for key, identity in self._identities.items()
            if t - identity.last_seen_t < _IDENTITY_TIMEOUT_S
        }
        self._identities = identities
        levels = {(camera, hazard.hazard_id): hazard.level for camera, hazard, _ in self._list_fresh_hazards(t)}
        for key in levels:
            if key not in identities:
                identities[key] = _Identity(self._id_allocator.allocate_id(), t)
        matched_pairs = self._associate_tracks(t, list(levels))
        unmatched_tracks = [(key,) for key in levels if not any(key in pair for pair in matched_pairs)]
        assigned: set[_Identity] = set()
        for track_keys in matched_pairs + unmatched_tracks:
            # The identity with the highest level survives a merge; otherwise the object would be announced again.
            identity = min(
                (identities[key] for key in track_keys),
                key=lambda candidate: (-candidate.max_level, candidate in assigned, candidate.hazard_id),
            )
            if identity in assigned:
                identity = _Identity(
                    self._id_allocator.allocate_id(), t, identity.max_level, split_from_id=identity.hazard_id
                )
            identity.last_seen_t = t
            identity.max_level = max(identity.max_level, *(levels[key] for key in track_keys))
            identities |= dict.fromkeys(track_keys, identity)
            assigned.add(identity)

    def _associate_tracks(self, t: float, track_keys: list[_TrackKey]) -> list[tuple[_TrackKey, ...]]:
        visible_keys, thermal_keys = ([key for key in track_keys if key[0] == camera] for camera in self._estimators)
        if not (visible_keys and thermal_keys):
            return []
        thermal_boxes = self._compute_angular_boxes("thermal", t).apply_mount_offset(self._mount)
        cost_matrix = compute_cost_matrix(self._compute_angular_boxes("visible", t), thermal_boxes)
        was_matched = np.array(
            [[self._identities[row] is self._identities[column] for column in thermal_keys] for row in visible_keys]
        )
        cost_matrix[was_matched] *= _PREVIOUS_MATCH_COST_FACTOR
        return [(visible_keys[row], thermal_keys[column]) for row, column in solve_assignment(cost_matrix)]

    def _compute_angular_boxes(self, camera: CameraModality, t: float) -> AngularBoxes:
        head_pose = self._estimators[camera].head_pose
        tracks = self._estimators[camera].tracks
        # The head has continued to turn since this camera's latest frame.
        frame_age_s = t - self._latest_frames[camera][0]
        yaw = head_pose.yaw + (head_pose.yaw_rate or 0) * min(frame_age_s, _MAX_YAW_EXTRAPOLATION_S)
        edges = np.array([track.compute_extent() for track in tracks])
        edges[:, ::2] -= yaw
        edges[:, 1::2] = np.arctan(edges[:, 1::2]) - head_pose.pitch
        object_classes = [track.object_class for track in tracks]
        return AngularBoxes(
            edges, object_classes, has_full_height=[track.detection.has_full_height for track in tracks]
        )


def extrapolate_hazard(hazard: Hazard, age_s: float) -> Hazard:
    """Return `hazard` as it is `age_s` seconds after its frame was captured."""
    if hazard.ttc_s is None or age_s <= 0:
        return hazard
    distance_m = max(hazard.distance_m - hazard.closing_speed_m_s * min(age_s, hazard.ttc_s), hazard.clearance_m)
    return replace(hazard, ttc_s=max(hazard.ttc_s - age_s, 0), distance_m=distance_m)


def _select_most_severe(estimates: list[Hazard]) -> Hazard:
    hazard = max(
        estimates, key=lambda estimate: (estimate.level, estimate.is_on_collision_course, estimate.box is not None)
    )
    # Only one of the two models may have a specific class, such as a wheelchair.
    specific = next((estimate for estimate in (hazard, *estimates) if estimate.label != "person"), hazard)
    return replace(hazard, label=specific.label, added_class_group=specific.added_class_group)
