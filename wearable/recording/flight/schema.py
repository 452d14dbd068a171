"""The stored schema of the flight log, and its conversion to and from the in-memory types.

The field names of the `Stored*` structs are the file format: never rename or remove one. To store a new field of a
message type, add it to the struct with a default (older logs lack it), to the `encode_*` and `decode_*` functions
below that struct, and to the sample in `test_flight_log_schema.py`.
"""

from base64 import b64decode, b64encode
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from wearable.class_definitions import ClassDefinition
from wearable.config import Preferences, Settings, Verbosity, Volume
from wearable.events import CueKey
from wearable.messages import (
    CameraModality,
    Crosswalk,
    Cue,
    Detections,
    Direction,
    Hazard,
    HazardKind,
    Impairment,
    LampState,
    Observation,
    Signal,
    WarningLevel,
)
from wearable.recording.flight.entries import EngineArguments, FlightHeader, FlightStep
from wearable.walkway_messages import EgoMotion, FreeSpaceProfile, WalkwayObservation


class StoredStruct(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An unknown field is an error: ignoring it would replay other input than was recorded."""


StoredArray = tuple[str, tuple[int, ...], str]
"""NumPy dtype string, shape, and the bytes in base64."""


def encode_array(array: NDArray[Any]) -> StoredArray:
    return array.dtype.str, array.shape, b64encode(array.tobytes()).decode()


def decode_array(stored: StoredArray) -> NDArray[Any]:
    dtype, shape, data = stored
    return np.frombuffer(b64decode(data), dtype).reshape(shape).copy()


class StoredDetections(StoredStruct, frozen=True):
    boxes: StoredArray
    scores: StoredArray
    labels: tuple[str, ...]


def encode_detections(detections: Detections) -> StoredDetections:
    return StoredDetections(
        boxes=encode_array(detections.boxes), scores=encode_array(detections.scores), labels=detections.labels
    )


def decode_detections(stored: StoredDetections) -> Detections:
    return Detections(boxes=decode_array(stored.boxes), scores=decode_array(stored.scores), labels=stored.labels)


class StoredSignal(StoredStruct, frozen=True):
    x: float
    y: float
    size: float
    lamp: LampState


def encode_signal(signal: Signal) -> StoredSignal:
    return StoredSignal(x=signal.x, y=signal.y, size=signal.size_px, lamp=signal.lamp)


def decode_signal(stored: StoredSignal) -> Signal:
    return Signal(x=stored.x, y=stored.y, size_px=stored.size, lamp=stored.lamp)


class StoredCrosswalk(StoredStruct, frozen=True):
    bearing_deg: float
    heading_deg: float | None
    near: bool


def encode_crosswalk(crosswalk: Crosswalk) -> StoredCrosswalk:
    return StoredCrosswalk(bearing_deg=crosswalk.bearing_deg, heading_deg=crosswalk.heading_deg, near=crosswalk.is_near)


def decode_crosswalk(stored: StoredCrosswalk) -> Crosswalk:
    return Crosswalk(bearing_deg=stored.bearing_deg, heading_deg=stored.heading_deg, is_near=stored.near)


class StoredWalkway(StoredStruct, frozen=True):
    """Ego-motion, and one value per column for each array: nothing from which an image could be rebuilt."""

    pitch_rad: float
    roll_rad: float
    pitch_std_rad: float
    yaw_change_rad: float
    right_m: float
    forward_m: float
    is_tracked: bool
    half_width_tan: float
    visible_from_m: StoredArray
    visible_to_m: StoredArray
    obstacle_m: StoredArray
    obstacle_class: StoredArray
    obstacle_weight: StoredArray
    overhead_m: StoredArray
    stairs_m: StoredArray
    stairs_slope: StoredArray
    drop_m: StoredArray
    road_from_m: StoredArray
    road_to_m: StoredArray


def encode_walkway(walkway: WalkwayObservation) -> StoredWalkway:
    return StoredWalkway(
        pitch_rad=walkway.ego_motion.pitch_rad,
        roll_rad=walkway.ego_motion.roll_rad,
        pitch_std_rad=walkway.ego_motion.pitch_std_rad,
        yaw_change_rad=walkway.ego_motion.yaw_change_rad,
        right_m=walkway.ego_motion.right_m,
        forward_m=walkway.ego_motion.forward_m,
        is_tracked=walkway.ego_motion.is_tracked,
        half_width_tan=walkway.profile.half_width_tan,
        visible_from_m=encode_array(walkway.profile.visible_from_m),
        visible_to_m=encode_array(walkway.profile.visible_to_m),
        obstacle_m=encode_array(walkway.profile.obstacle_m),
        obstacle_class=encode_array(walkway.profile.obstacle_class),
        obstacle_weight=encode_array(walkway.profile.obstacle_weight),
        overhead_m=encode_array(walkway.profile.overhead_m),
        stairs_m=encode_array(walkway.profile.stairs_m),
        stairs_slope=encode_array(walkway.profile.stairs_slope),
        drop_m=encode_array(walkway.profile.drop_m),
        road_from_m=encode_array(walkway.profile.road_from_m),
        road_to_m=encode_array(walkway.profile.road_to_m),
    )


def decode_walkway(stored: StoredWalkway) -> WalkwayObservation:
    ego_motion = EgoMotion(
        pitch_rad=stored.pitch_rad,
        roll_rad=stored.roll_rad,
        pitch_std_rad=stored.pitch_std_rad,
        yaw_change_rad=stored.yaw_change_rad,
        right_m=stored.right_m,
        forward_m=stored.forward_m,
        is_tracked=stored.is_tracked,
    )
    profile = FreeSpaceProfile(
        half_width_tan=stored.half_width_tan,
        visible_from_m=decode_array(stored.visible_from_m),
        visible_to_m=decode_array(stored.visible_to_m),
        obstacle_m=decode_array(stored.obstacle_m),
        obstacle_class=decode_array(stored.obstacle_class),
        obstacle_weight=decode_array(stored.obstacle_weight),
        overhead_m=decode_array(stored.overhead_m),
        stairs_m=decode_array(stored.stairs_m),
        stairs_slope=decode_array(stored.stairs_slope),
        drop_m=decode_array(stored.drop_m),
        road_from_m=decode_array(stored.road_from_m),
        road_to_m=decode_array(stored.road_to_m),
    )
    return WalkwayObservation(ego_motion=ego_motion, profile=profile)


class StoredObservation(StoredStruct, frozen=True):
    t: float
    size: tuple[int, int]
    focal_px: float
    detections: StoredDetections
    turn_rad: tuple[float, float, float] | None
    blank: bool
    repeated: bool
    signals: tuple[StoredSignal, ...]
    crosswalk: StoredCrosswalk | None
    monochrome: bool
    camera: CameraModality
    pause_s: float
    mismatched: bool
    # Added in format 2:
    frozen_s: float = 0.0
    impairment: Impairment | None = None
    orientation_correction_deg: int = 0
    walkway: StoredWalkway | None = None


def encode_observation(observation: Observation) -> StoredObservation:
    return StoredObservation(
        t=observation.t,
        size=observation.image_size,
        focal_px=observation.focal_px,
        detections=encode_detections(observation.detections),
        turn_rad=observation.rotation_rad,
        blank=observation.is_blank,
        repeated=observation.is_repeated,
        signals=tuple(map(encode_signal, observation.signals)),
        crosswalk=encode_crosswalk(observation.crosswalk) if observation.crosswalk else None,
        monochrome=observation.is_monochrome,
        camera=observation.camera,
        pause_s=observation.max_shutter_pause_s,
        mismatched=observation.has_model_mismatch,
        frozen_s=observation.frozen_s,
        impairment=observation.impairment,
        orientation_correction_deg=observation.orientation_correction_deg,
        walkway=encode_walkway(observation.walkway) if observation.walkway else None,
    )


def decode_observation(stored: StoredObservation) -> Observation:
    return Observation(
        t=stored.t,
        image_size=stored.size,
        focal_px=stored.focal_px,
        detections=decode_detections(stored.detections),
        rotation_rad=stored.turn_rad,
        is_blank=stored.blank,
        is_repeated=stored.repeated,
        signals=tuple(map(decode_signal, stored.signals)),
        crosswalk=decode_crosswalk(stored.crosswalk) if stored.crosswalk else None,
        is_monochrome=stored.monochrome,
        camera=stored.camera,
        max_shutter_pause_s=stored.pause_s,
        has_model_mismatch=stored.mismatched,
        frozen_s=stored.frozen_s,
        impairment=stored.impairment,
        orientation_correction_deg=stored.orientation_correction_deg,
        walkway=decode_walkway(stored.walkway) if stored.walkway else None,
    )


class StoredHazard(StoredStruct, frozen=True):
    track: int
    label: str
    box: tuple[float, float, float, float] | None
    bearing_deg: float
    distance_m: float
    ttc_s: float | None
    gap_m: float
    closing_m_s: float
    direction: Direction
    fast: bool
    on_course: bool
    level: int
    parted_from: int | None
    # Added in format 2:
    kind: HazardKind = HazardKind.OBJECT
    slope: int = 0
    added_class_group: str | None = None


def encode_hazard(hazard: Hazard) -> StoredHazard:
    return StoredHazard(
        track=hazard.hazard_id,
        label=hazard.label,
        box=hazard.box,
        bearing_deg=hazard.bearing_deg,
        distance_m=hazard.distance_m,
        ttc_s=hazard.ttc_s,
        gap_m=hazard.clearance_m,
        closing_m_s=hazard.closing_speed_m_s,
        direction=hazard.direction,
        fast=hazard.is_fast,
        on_course=hazard.is_on_collision_course,
        level=int(hazard.level),
        parted_from=hazard.split_from_id,
        kind=hazard.kind,
        slope=hazard.slope,
        added_class_group=hazard.added_class_group,
    )


def decode_hazard(stored: StoredHazard) -> Hazard:
    return Hazard(
        hazard_id=stored.track,
        label=stored.label,
        box=stored.box,
        bearing_deg=stored.bearing_deg,
        distance_m=stored.distance_m,
        ttc_s=stored.ttc_s,
        clearance_m=stored.gap_m,
        closing_speed_m_s=stored.closing_m_s,
        direction=stored.direction,
        is_fast=stored.fast,
        is_on_collision_course=stored.on_course,
        level=WarningLevel(stored.level),
        split_from_id=stored.parted_from,
        kind=stored.kind,
        slope=stored.slope,
        added_class_group=stored.added_class_group,
    )


class StoredCue(StoredStruct, frozen=True):
    t: float
    key: str
    hazard: StoredHazard | None
    several: bool
    audible: bool
    worded: bool
    bearing_deg: float | None
    side: Direction
    brief: bool
    volume: float | None
    # Added in format 2:
    distance_m: float | None = None
    closing_speed_m_s: float = 0.0


def encode_cue(cue: Cue) -> StoredCue:
    return StoredCue(
        t=cue.t,
        key=cue.key,
        hazard=encode_hazard(cue.hazard) if cue.hazard else None,
        several=cue.has_multiple_hazards,
        audible=cue.is_audible,
        worded=cue.has_speech,
        bearing_deg=cue.bearing_deg,
        side=cue.side,
        brief=cue.omits_distance,
        volume=cue.volume,
        distance_m=cue.distance_m,
        closing_speed_m_s=cue.closing_speed_m_s,
    )


def decode_cue(stored: StoredCue) -> Cue:
    return Cue(
        t=stored.t,
        key=CueKey(stored.key),
        hazard=decode_hazard(stored.hazard) if stored.hazard else None,
        has_multiple_hazards=stored.several,
        is_audible=stored.audible,
        has_speech=stored.worded,
        bearing_deg=stored.bearing_deg,
        side=stored.side,
        omits_distance=stored.brief,
        volume=stored.volume,
        distance_m=stored.distance_m,
        closing_speed_m_s=stored.closing_speed_m_s,
    )


class StoredStep(StoredStruct, frozen=True, omit_defaults=True):
    now: float
    seen: StoredObservation | None = None
    pressed: tuple[str, ...] = ()
    broken: tuple[CameraModality, ...] = ()
    troubles: tuple[str, ...] = ()
    forced: str | None = None
    durations_s: tuple[float, ...] = ()
    cues: tuple[StoredCue, ...] = ()


def encode_step(step: FlightStep) -> StoredStep:
    return StoredStep(
        now=step.now,
        seen=encode_observation(step.observation) if step.observation else None,
        pressed=step.pressed_buttons,
        broken=step.failed_cameras,
        troubles=step.device_faults,
        forced=step.forced_cue_key,
        durations_s=step.durations_s,
        cues=tuple(map(encode_cue, step.cues)),
    )


def decode_step(stored: StoredStep) -> FlightStep:
    return FlightStep(
        now=stored.now,
        observation=decode_observation(stored.seen) if stored.seen else None,
        pressed_buttons=stored.pressed,
        failed_cameras=stored.broken,
        device_faults=stored.troubles,
        forced_cue_key=stored.forced,
        durations_s=stored.durations_s,
        cues=tuple(map(decode_cue, stored.cues)),
    )


class StoredPreferences(StoredStruct, frozen=True):
    introduced: bool
    volume: Volume | None
    verbosity: Verbosity | None


def encode_preferences(preferences: Preferences) -> StoredPreferences:
    return StoredPreferences(
        introduced=preferences.introduced, volume=preferences.volume, verbosity=preferences.verbosity
    )


def decode_preferences(stored: StoredPreferences) -> Preferences:
    return Preferences(introduced=stored.introduced, volume=stored.volume, verbosity=stored.verbosity)


class StoredStart(StoredStruct, frozen=True):
    settings: Settings
    """Under the keys of the settings file, which is a stored format itself."""
    greet: bool
    cameras: tuple[CameraModality, ...]
    preferences: StoredPreferences | None
    class_definitions: tuple[ClassDefinition, ...] = ()
    """As in a model's metadata, which is a stored format itself."""


def encode_start(start: EngineArguments) -> StoredStart:
    return StoredStart(
        settings=start.settings,
        greet=start.announce_ready,
        cameras=start.cameras,
        preferences=encode_preferences(start.preferences) if start.preferences else None,
        class_definitions=start.class_definitions,
    )


def decode_start(stored: StoredStart) -> EngineArguments:
    return EngineArguments(
        settings=stored.settings,
        announce_ready=stored.greet,
        cameras=stored.cameras,
        preferences=decode_preferences(stored.preferences) if stored.preferences else None,
        class_definitions=stored.class_definitions,
    )


class StoredHeader(StoredStruct, frozen=True):
    format: int
    release: str
    guidance: int
    walk: str
    steps_before: int
    start: StoredStart
    state: Any


def encode_header(header: FlightHeader) -> StoredHeader:
    return StoredHeader(
        format=header.format_version,
        release=header.release,
        guidance=header.guidance_checksum,
        walk=header.started_at,
        steps_before=header.first_step_index,
        start=encode_start(header.engine_arguments),
        state=header.engine_snapshot,
    )


def decode_header(stored: StoredHeader) -> FlightHeader:
    return FlightHeader(
        format_version=stored.format,
        release=stored.release,
        guidance_checksum=stored.guidance,
        started_at=stored.walk,
        first_step_index=stored.steps_before,
        engine_arguments=decode_start(stored.start),
        engine_snapshot=stored.state,
    )
