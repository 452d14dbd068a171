"""Messages about the walkway: from vision to guidance, and from guidance to its other cue producers.

The level frame has its origin at the camera, and the axes right, down and forward. Its forward axis is where the head
points, projected onto the ground plane. Metres are scaled by the camera height of the settings.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np
from numpy.typing import NDArray

ClassMask = NDArray[np.uint8]
"""(height, width) values of `SurfaceClass`."""
ColumnValues = NDArray[np.float16]
"""(PROFILE_COLUMN_COUNT,) one value for each column of a profile, from left to right."""

PROFILE_COLUMN_COUNT = 104
MAX_RANGE_M = 10.0
"""Ranges beyond this are reported as infinite: one mask row spans nearly a metre of ground there."""

WalkwayLabel = Literal["pole", "wall", "obstacle", "overhead", "stairs", "kerb", "drop"]
SOLID_LABELS = frozenset({"pole", "wall", "obstacle"})
"""The labels of what stands on the ground. The network often confuses them."""
Surface = Literal["sidewalk", "road", "stairs"]
Motion = Literal["standing", "walking", "unknown"]
Location = Literal["sidewalk", "kerb", "road", "unknown"]


class SurfaceClass(IntEnum):
    """The classes of the walkway model, in the order of its output channels."""

    SIDEWALK = 0
    ROAD = 1
    TERRAIN = 2
    STAIRS = 3
    STRUCTURE = 4
    VEGETATION = 5
    POLE = 6
    OBJECT = 7
    ROAD_USER = 8
    SKY = 9


@dataclass(frozen=True)
class EgoMotion:
    """The camera's attitude at one keyframe, and its motion since the previous keyframe."""

    pitch_rad: float
    """Relative to the ground plane, up positive."""
    roll_rad: float
    """Clockwise positive."""
    pitch_std_rad: float
    yaw_change_rad: float = 0.0
    """Right positive."""
    right_m: float = 0.0
    """With `forward_m`, the displacement in the level frame of this keyframe."""
    forward_m: float = 0.0
    is_tracked: bool = False
    """False if the optical flow was unusable, so that the displacement is extrapolated."""


@dataclass(frozen=True)
class FreeSpaceProfile:
    """Horizontal ranges from the camera along each column of the level frame. Infinity means none was found."""

    half_width_tan: float
    """The columns divide the tangents of bearing from -half_width_tan to half_width_tan equally."""
    visible_from_m: ColumnValues
    """The nearest ground in view."""
    visible_to_m: ColumnValues
    """Where an obstacle, a road user, stairs or a drop ends the view of the ground."""
    obstacle_m: ColumnValues
    obstacle_class: NDArray[np.uint8]
    """(PROFILE_COLUMN_COUNT,) the `SurfaceClass` of the obstacle."""
    obstacle_weight: ColumnValues
    """Strength of the evidence, up to 1 if the mask and parallax agree."""
    overhead_m: ColumnValues
    stairs_m: ColumnValues
    stairs_slope: ColumnValues
    """1 if parallax shows that the stairs rise, -1 if they descend, and otherwise 0."""
    drop_m: ColumnValues
    road_from_m: ColumnValues
    road_to_m: ColumnValues


@dataclass(frozen=True)
class WalkwayObservation:
    """What one keyframe showed of the walkway, without pixels."""

    ego_motion: EgoMotion
    profile: FreeSpaceProfile


class MapCell(IntEnum):
    UNKNOWN = 0
    SIDEWALK = 1
    ROAD = 2
    STAIRS = 3
    DROP = 4
    OVERHEAD = 5
    OBSTACLE = 6


@dataclass(frozen=True)
class PathMap:
    """The occupancy map along the direction of travel, for display."""

    cells: NDArray[np.uint8]
    """(rows, columns) values of `MapCell`, with the nearest row first and the wearer in the middle column."""
    length_m: float
    width_m: float


@dataclass(frozen=True)
class WearerState:
    """How the wearer moves, and where. The defaults mean that nothing is known."""

    motion: Motion = "unknown"
    location: Location = "unknown"
    """The value "kerb" means on the sidewalk, with the road within 1.5 m ahead."""
    speed_m_s: float | None = None
    travel_bearing_deg: float | None = None
    """The direction of travel relative to the head, left negative. None unless the wearer is walking."""
    pitch_rad: float | None = None
    """Of the camera relative to the ground plane, up positive. None until the flow of the ground has determined it."""
    roll_rad: float | None = None
    underfoot: Surface | None = None
    next_kerb_m: float | None = None
    """Distance along the path to where the sidewalk meets a road."""
    far_kerb_m: float | None = None
    """Distance along the path to where the road meets a sidewalk."""
