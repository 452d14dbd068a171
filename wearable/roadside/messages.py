"""The controller's input and output messages."""

from dataclasses import dataclass
from typing import Literal

from wearable.messages import Detections
from wearable.roadside.groups import MobilityGroup

FrameFault = Literal["frozen", "blank", "wrong_size", "wrong_model"]
RoadsideFault = FrameFault | Literal["no_picture", "no_phase", "start_unseen", "stalled"]


@dataclass(frozen=True)
class CameraResult:
    """One frame's detections, in that frame's pixels, or the reason why the frame is unusable."""

    t: float
    detections_or_fault: Detections | FrameFault
    max_shutter_pause_s: float = 0.0
    """How long a thermal camera may stop its video to calibrate."""


@dataclass(frozen=True)
class PhaseUpdate:
    t: float
    green: bool | None
    """None if the phase message could not be parsed."""
    remaining_s: float | None = None
    """Time until the unextended end of green, if the signal reports it."""


@dataclass(frozen=True)
class ExtensionRequest:
    extend_s: int = 0
    """Total extension of this green phase, including the next second if it is requested."""
    hold: bool = False
    """True if green should not end at the next whole second."""
    louder: bool = False
    """True if the signal's sound should be louder, for a pedestrian with a visual impairment."""
    reason: MobilityGroup | None = None
    """The group whose maximum extension applies."""
