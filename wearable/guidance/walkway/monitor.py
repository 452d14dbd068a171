"""Integrate walkway observations into the wearer's state and the list of hazards in the path."""

import math

from wearable.guidance.walkway import corridor
from wearable.guidance.walkway.corridor import Finding
from wearable.guidance.walkway.occupancy_map import OccupancyMap, PathGrid
from wearable.guidance.walkway.odometry import GroundPose, Odometry
from wearable.walkway_messages import (
    EgoMotion,
    Location,
    PathMap,
    Surface,
    WalkwayObservation,
    WearerState,
)

_MAX_PITCH_STD_RAD = math.radians(2.5)
_AT_KERB_M = 1.5
_UNDERFOOT_ROWS = slice(0, 3)
_UNDERFOOT_MEMORY_M = 5.0
"""The surface underfoot is forgotten after walking this far without evidence of it."""
_STAIRS_REACHED_M = 0.5
_STAIRS_MEMORY_M = 3.0
_SAME_POSITION_M = 0.7


class WalkwayMonitor:
    def __init__(self, corridor_margin_m: float = 0.0) -> None:
        self._corridor_margin_m = corridor_margin_m
        self._map = OccupancyMap()
        self._underfoot: Surface | None = None
        self._underfoot_pose = GroundPose(0.0, 0.0, 0.0)
        self.odometry = Odometry()
        self.findings: list[Finding] = []
        """Relative to `odometry.travel_pose`, nearest first."""
        self.wearer_state = WearerState()
        self.path_map: PathMap | None = None

    def update(self, t: float, observation: WalkwayObservation) -> None:
        self.odometry.update(t, observation.ego_motion)
        self._map.add_scan(self.odometry.head_pose, observation.profile)
        grid = self._map.rasterise_path(self.odometry.travel_pose)
        self._update_underfoot(grid)
        self.findings = _remove_redundant(corridor.find_hazards(grid, self._underfoot, self._corridor_margin_m))
        self.wearer_state = self._make_wearer_state(observation.ego_motion, grid)
        self.path_map = corridor.make_path_map(grid)

    def _update_underfoot(self, grid: PathGrid) -> None:
        pose = self.odometry.head_pose
        walked_m = pose.compute_distance_m(self._underfoot_pose)
        surface = corridor.classify_surface(grid, _UNDERFOOT_ROWS)
        if any(finding.label == "stairs" and finding.distance_m < _STAIRS_REACHED_M for finding in self.findings):
            surface = "stairs"
        if surface is not None:
            self._underfoot = surface
            self._underfoot_pose = pose
        elif walked_m > (_STAIRS_MEMORY_M if self._underfoot == "stairs" else _UNDERFOOT_MEMORY_M):
            self._underfoot = None

    def _make_wearer_state(self, ego_motion: EgoMotion, grid: PathGrid) -> WearerState:
        odometry = self.odometry
        if odometry.motion == "unknown":
            return WearerState()
        next_kerb_m = next((finding.distance_m for finding in self.findings if finding.label == "kerb"), None)
        travel_bearing_rad = math.remainder(odometry.travel_azimuth_rad - odometry.head_pose.azimuth_rad, math.tau)
        has_attitude = ego_motion.pitch_std_rad <= _MAX_PITCH_STD_RAD
        return WearerState(
            motion=odometry.motion,
            location=self._classify_location(next_kerb_m),
            speed_m_s=odometry.speed_m_s,
            travel_bearing_deg=math.degrees(travel_bearing_rad) if odometry.motion == "walking" else None,
            pitch_rad=ego_motion.pitch_rad if has_attitude else None,
            roll_rad=ego_motion.roll_rad if has_attitude else None,
            underfoot=self._underfoot,
            next_kerb_m=next_kerb_m,
            far_kerb_m=corridor.find_far_kerb_m(grid),
        )

    def _classify_location(self, next_kerb_m: float | None) -> Location:
        if self._underfoot == "road":
            return "road"
        if next_kerb_m is not None and next_kerb_m <= _AT_KERB_M:
            return "kerb"
        return "unknown" if self._underfoot is None else "sidewalk"


def _remove_redundant(findings: list[Finding]) -> list[Finding]:
    """Keep one finding for each object, and none where the ground plane does not continue."""
    return [finding for finding in findings if not any(_is_superseded(finding, other) for other in findings)]


def _is_superseded(finding: Finding, other: Finding) -> bool:
    gap_m = finding.distance_m - other.distance_m
    is_at_or_behind = gap_m > -_SAME_POSITION_M
    match other.label, finding.label:
        case "drop", "drop":
            return False
        case "drop", _:
            # The network takes railway sleepers for stairs, so an edge wins over stairs at the same position.
            return is_at_or_behind if finding.label in ("stairs", "kerb") else gap_m > 0
        case "stairs", "obstacle" | "overhead" | "kerb":
            return is_at_or_behind
        case "pole" | "wall" | "obstacle", "overhead":
            return is_at_or_behind
        case "wall", _:
            return gap_m > 0
    return False
