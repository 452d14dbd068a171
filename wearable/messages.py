"""The immutable messages between pipeline stages: Frame -> Observation -> Hazard -> Cue.

Pixel coordinates increase right and down from the top-left corner. Bearings are relative to the head's direction, and
negative to the left. To add a field to Observation, Hazard or Cue, see `recording/flight/schema.py`.
"""

from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from wearable.events import CueKey
from wearable.walkway_messages import WalkwayObservation

ImageArray = NDArray[Any]
"""(height, width, 3) uint8 in BGR order, unless its documentation gives another shape or dtype."""
FloatArray = NDArray[np.floating[Any]]
Direction = Literal["left", "ahead", "right"]
LampState = Literal["walk", "dont_walk", "dark", "unknown"]
CameraModality = Literal["visible", "thermal"]
Impairment = Literal["blur", "glare"]
"""Why an image is too poor for the detector. Blur includes fog and drops on the lens."""
MAX_SHUTTER_PAUSE_S = 3.5
"""A thermal camera pauses its video for each flat-field correction: the Lepton, the slowest, for up to 3 s."""
LIT_LAMP_STATES: tuple[LampState, ...] = ("walk", "dont_walk")


class WarningLevel(IntEnum):
    NONE = 0
    NOTICE = 1
    URGENT = 2


class HazardKind(StrEnum):
    """Which hazard source produced a hazard."""

    OBJECT = auto()
    WALKWAY = auto()


@dataclass(frozen=True)
class Frame:
    t: float
    """Seconds from the source's first frame."""
    image: ImageArray
    """BGR, or raw counts of shape (height, width) uint16 from a thermal camera or a high-bit-depth grey file."""
    hfov_deg: float | None = None
    """The horizontal field of view, if the camera reports it."""
    short_exposure_image: ImageArray | None = None
    """The preceding frame, taken at a short exposure for reading signals."""
    max_shutter_pause_s: float = MAX_SHUTTER_PAUSE_S
    """For a thermal camera, the longest gap between frames that its shutter causes."""


@dataclass(frozen=True)
class PerceptionRequest:
    """What the decision loop needs from capture and perception. Each request replaces the previous one whole."""

    search_signals: bool = False
    """The wearer has asked for a signal, so search as at a crossing."""
    full_rate_until_t: float = 0.0
    """No frame is skipped before this time, even if the scene is still or the device is hot."""
    is_device_hot: bool = False


@dataclass(frozen=True)
class Detections:
    boxes: FloatArray
    """(n, 4): x1, y1, x2, y2 in pixels."""
    scores: FloatArray
    """(n,): confidence from 0 to 1."""
    labels: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.boxes.shape != (len(self), 4) or self.scores.shape != (len(self),):
            raise ValueError(f"boxes {self.boxes.shape} and scores {self.scores.shape} do not match {len(self)} labels")

    def __len__(self) -> int:
        return len(self.labels)

    def select_rows(self, mask: NDArray[np.bool_]) -> "Detections":
        """Return the detections for which `mask`, of shape (n,), is true."""
        labels = tuple(self.labels[index] for index in np.flatnonzero(mask))
        return Detections(self.boxes[mask], self.scores[mask], labels)


@dataclass(frozen=True)
class Signal:
    """One pedestrian signal head: its centre and its longer side in pixels, and its lamp state."""

    x: float
    y: float
    size_px: float
    lamp: LampState


@dataclass(frozen=True)
class Crosswalk:
    bearing_deg: float
    """The bearing of its stripes."""
    heading_deg: float | None
    """The direction in which it leads, from -90 to 90, or None if unknown."""
    is_near: bool
    """The wearer is on it or within a few steps of it."""


@dataclass(frozen=True)
class Observation:
    """The perception results for one frame. It holds no pixels."""

    t: float
    image_size: tuple[int, int]
    """Width and height in pixels."""
    focal_px: float
    detections: Detections
    rotation_rad: tuple[float, float, float] | None = (0.0, 0.0, 0.0)
    """Camera rotation since the previous observation: pitch up, yaw right, roll clockwise. None if not measurable."""
    is_blank: bool = False
    """The image has no content: the lens is covered, or the scene is too dark."""
    is_repeated: bool = False
    """The frame holds no new information: it equals the previous one, or the video is frozen."""
    signals: tuple[Signal, ...] = ()
    crosswalk: Crosswalk | None = None
    is_monochrome: bool = False
    camera: CameraModality = "visible"
    max_shutter_pause_s: float = 0.0
    """The longest gap between frames that the camera's shutter causes."""
    has_model_mismatch: bool = False
    """The images are clearly of another modality than the model expects."""
    frozen_s: float = 0.0
    """The time since the last live frame, or 0. A blank or impaired image can have one without `is_repeated`."""
    impairment: Impairment | None = None
    orientation_correction_deg: int = 0
    """The clockwise rotation that was applied automatically because the camera was not upright."""
    walkway: WalkwayObservation | None = None
    """Set on the keyframes of a visible camera, about five times a second."""

    @property
    def is_usable(self) -> bool:
        """The image is live, has content, and is not impaired."""
        return not (self.is_blank or self.is_repeated or self.impairment)


@dataclass(frozen=True)
class Hazard:
    """The position and the predicted closest approach of one obstacle."""

    hazard_id: int
    label: str
    box: tuple[float, float, float, float] | None
    """x1, y1, x2, y2 in the latest frame, or None if it was not detected there."""
    bearing_deg: float
    distance_m: float
    ttc_s: float | None
    """Time to contact or to the closest approach. None unless it is approaching."""
    clearance_m: float
    """The predicted distance from its nearest edge to the camera as it passes. Zero means a collision."""
    closing_speed_m_s: float
    direction: Direction
    is_fast: bool
    """It closes faster than the wearer's walking explains: a moving vehicle, a cyclist, a runner."""
    is_on_collision_course: bool
    level: WarningLevel
    split_from_id: int | None = None
    """The hazard with which camera fusion had merged this one. Announcements of that one covered both."""
    kind: HazardKind = HazardKind.OBJECT
    slope: int = 0
    """For stairs: 1 if they rise, -1 if they descend, and 0 if that is unknown."""
    added_class_group: str | None = None
    """The `ObjectGroup` of `label`, if that is a class which a model adds to the built-in ones."""


@dataclass(frozen=True)
class Cue:
    """One output to the wearer: earcon, speech and vibration. `key` indexes `wearable.events.CUE_SPECS`."""

    t: float
    key: CueKey
    hazard: Hazard | None = None
    has_multiple_hazards: bool = False
    is_audible: bool = True
    """False if the cue is vibration only."""
    has_speech: bool = True
    """False if only the earcon plays, for example because the phrase was just spoken."""
    bearing_deg: float | None = None
    """Of the signal or the crosswalk. For a steering cue, the crosswalk's heading."""
    side: Direction = "ahead"
    """The side on which a cue without a hazard plays."""
    omits_distance: bool = False
    """The hazard's distance is not spoken."""
    volume: float | None = None
    """The volume chosen with the buttons, or None for the one in the settings."""
    distance_m: float | None = None
    """Of a crosswalk or a kerb, if it is known."""
    closing_speed_m_s: float = 0.0
    """The rate at which `distance_m` shrinks, so that the spoken distance is right when it is heard."""
