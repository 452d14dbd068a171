"""The entries of a flight log, in memory. `schema.py` defines how they are stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wearable.class_definitions import ClassDefinition, build_class_table
from wearable.config import Preferences, Settings
from wearable.guidance.engine import GuidanceEngine
from wearable.messages import CameraModality, Cue, Observation

type DurationFunction = Callable[[Cue], float]
"""Returns how many seconds a cue sounds."""


@dataclass(frozen=True)
class EngineArguments:
    """The constructor arguments of the guidance engine."""

    settings: Settings
    announce_ready: bool = False
    cameras: tuple[CameraModality, ...] = ("visible",)
    preferences: Preferences | None = None
    class_definitions: tuple[ClassDefinition, ...] = ()

    def create_engine(self, get_duration_s: DurationFunction) -> GuidanceEngine:
        return GuidanceEngine(
            settings=self.settings,
            get_duration_s=get_duration_s,
            announce_ready=self.announce_ready,
            cameras=self.cameras,
            preferences=self.preferences,
            class_table=build_class_table(self.class_definitions),
        )


@dataclass(frozen=True)
class FlightHeader:
    """The first entry of each segment."""

    format_version: int
    release: str
    guidance_checksum: int
    """The checksum of the guidance source code that wrote `engine_snapshot`."""
    started_at: str
    """The date and time at which the run started, by the device's clock."""
    first_step_index: int
    engine_arguments: EngineArguments
    engine_snapshot: Any
    """A snapshot of the guidance engine, or None at the start of a run."""


@dataclass(frozen=True)
class FlightStep:
    """The inputs and outputs of one call of the guidance engine."""

    now: float
    observation: Observation | None = None
    pressed_buttons: tuple[str, ...] = ()
    failed_cameras: tuple[CameraModality, ...] = ()
    device_faults: tuple[str, ...] = ()
    forced_cue_key: str | None = None
    """The key of a cue that bypassed scheduling."""
    durations_s: tuple[float, ...] = ()
    """The cue durations that the engine queried, in order, so that a replay needs no voice pack."""
    cues: tuple[Cue, ...] = ()
