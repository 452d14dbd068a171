"""The keys of cues, faults and buttons, and the cue table: each cue's priority, earcon, vibration and phrase."""

from dataclasses import dataclass, replace
from enum import IntEnum, StrEnum, auto
from typing import Literal


class Button(StrEnum):
    """An action requested with a physical button or the keyboard."""

    HUSH = auto()
    DESCRIBE = auto()
    STATUS = auto()
    CROSSING = auto()
    VOLUME = auto()
    """Select the next volume step, wrapping from the loudest to the quietest."""
    LOUDER = auto()
    QUIETER = auto()
    VERBOSITY = auto()


class CueKey(StrEnum):
    """A row of `CUE_SPECS`. The values are stored in event files and flight logs, so they must not change."""

    NOTICE = auto()
    URGENT = auto()
    PROXIMITY = auto()
    CROWD = auto()
    WALK_STARTED = auto()
    WALK_ALREADY_ON = auto()
    WALK_STARTED_EARLIER = auto()
    DONT_WALK = auto()
    SIGNAL_CHANGED = auto()
    SIGNAL_AGAINST = auto()
    """Occurs only in format 1 flight logs."""
    FLASHING = auto()
    GONE_DARK = auto()
    SIGNAL_LOST = auto()
    WAITING = auto()
    WALKING = auto()
    SEARCHING = auto()
    NO_SIGNAL = auto()
    NO_COLOUR = auto()
    CROSSWALK = auto()
    LINE_UP = auto()
    VEERING = auto()
    LINED_UP = auto()
    FAR_KERB = auto()
    STALLED = auto()
    FROZEN = auto()
    BLANK = auto()
    BLURRED = auto()
    GLARE = auto()
    ROTATED = auto()
    VISIBLE_LOST = auto()
    VISIBLE_DARK = auto()
    THERMAL_LOST = auto()
    THERMAL_COVERED = auto()
    MISMATCHED = auto()
    HOT = auto()
    SLOW = auto()
    BATTERY_LOW = auto()
    BATTERY_EMPTY = auto()
    UNDERVOLTAGE = auto()
    MOTORS_LOST = auto()
    BUTTONS_LOST = auto()
    RECORDING_LOST = auto()
    STOPPING = auto()
    SOUND_LOST = auto()
    RECOVERED = auto()
    VISIBLE_RECOVERED = auto()
    THERMAL_RECOVERED = auto()
    COOLED = auto()
    SPEED_RECOVERED = auto()
    BATTERY_RECOVERED = auto()
    POWER_RECOVERED = auto()
    SOUND_RECOVERED = auto()
    MOTORS_RECOVERED = auto()
    BUTTONS_RECOVERED = auto()
    SHUTTER = auto()
    READY = auto()
    HEARTBEAT = auto()
    HUSH = auto()
    NARRATION = auto()
    DESCRIBED = auto()
    DESCRIBED_CROSSWALK = auto()
    DESCRIBED_SIGNAL = auto()
    UNDERFOOT_SIDEWALK = auto()
    UNDERFOOT_ROAD = auto()
    UNDERFOOT_STAIRS = auto()
    WALKWAY_UNWATCHED = auto()
    GROUND_UNTRACKED = auto()
    UNRECOGNISED = auto()
    RUNNING = auto()
    VOLUME_1 = auto()
    VOLUME_2 = auto()
    VOLUME_3 = auto()
    VOLUME_4 = auto()
    VOLUME_5 = auto()
    VERBOSITY_FULL = auto()
    VERBOSITY_BRIEF = auto()
    VERBOSITY_TONES = auto()
    BLIND_SPOTS_POLES = auto()
    BLIND_SPOTS_STAIRS = auto()
    BLIND_SPOTS_HEAD = auto()
    BLIND_SPOTS_VIEW = auto()
    BLIND_SPOTS_AID = auto()


class FaultKey(StrEnum):
    """A fault condition. Each value equals that of the `CueKey` that announces the fault."""

    STALLED = auto()
    FROZEN = auto()
    BLANK = auto()
    BLURRED = auto()
    GLARE = auto()
    ROTATED = auto()
    VISIBLE_LOST = auto()
    VISIBLE_DARK = auto()
    THERMAL_LOST = auto()
    THERMAL_COVERED = auto()
    MISMATCHED = auto()
    HOT = auto()
    SLOW = auto()
    BATTERY_LOW = auto()
    BATTERY_EMPTY = auto()
    UNDERVOLTAGE = auto()
    MOTORS_LOST = auto()
    BUTTONS_LOST = auto()
    RECORDING_LOST = auto()
    SOUND_LOST = auto()

    @property
    def cue_key(self) -> CueKey:
        return CueKey(self.value)


class Priority(IntEnum):
    """A cue pre-empts speech of a lower priority."""

    ASIDE = -1
    """The priority of a button's answer while it plays, so that any other cue pre-empts it."""
    ROUTINE = 0
    SIGNAL = 1
    FAULT = 2
    URGENT = 3


@dataclass(frozen=True)
class CueSpec:
    kind: Literal["hazard", "signal", "crosswalk", "fault", "status"]
    priority: Priority
    earcon: str | None
    haptic_pattern: str | None = None
    phrase: str | None = None
    """The fixed English phrase. A hazard cue has none: its phrase is built from the hazard."""
    lifetime_s: float = 1.0
    """How long the cue may wait for the audio channel before it expires."""
    logged_key: str | None = None
    """The key written to event files, if this row is an alternative phrasing of that key."""
    speaks_side: bool = False
    """Whether `Cue.side` is spoken after the phrase."""


def _make_signal_spec(earcon: str, phrase: str, logged_key: str | None = None) -> CueSpec:
    return CueSpec(
        "signal", Priority.SIGNAL, earcon=earcon, haptic_pattern="waiting", phrase=phrase, logged_key=logged_key
    )


def _make_fault_spec(phrase: str) -> CueSpec:
    return CueSpec("fault", Priority.FAULT, earcon="fault", haptic_pattern="fault", phrase=phrase)


def _make_recovery_spec(phrase: str) -> CueSpec:
    return CueSpec("status", Priority.FAULT, earcon="ready", haptic_pattern="notice", phrase=phrase)


def _make_answer_spec(phrase: str | None, logged_key: str | None = None) -> CueSpec:
    return CueSpec("status", Priority.ROUTINE, earcon="answer", phrase=phrase, logged_key=logged_key)


# No phrase permits or orders a movement. A sleeping headset clips the start of a phrase, possibly within a word, so
# a negation is always the last word, and never a prefix.
CUE_SPECS: dict[str, CueSpec] = {
    CueKey.NOTICE: CueSpec("hazard", Priority.ROUTINE, earcon="notice", haptic_pattern="notice"),
    CueKey.URGENT: CueSpec("hazard", Priority.URGENT, earcon="urgent", haptic_pattern="urgent"),
    CueKey.PROXIMITY: CueSpec("status", Priority.ROUTINE, earcon=None, haptic_pattern="notice"),
    CueKey.CROWD: CueSpec("status", Priority.ROUTINE, earcon="notice", haptic_pattern="notice", phrase="crowd"),
    CueKey.WALK_STARTED: CueSpec(
        "signal",
        Priority.SIGNAL,
        earcon="walk_started",
        haptic_pattern="walk_started",
        phrase="walk started",
        lifetime_s=0.6,
    ),
    CueKey.WALK_ALREADY_ON: _make_signal_spec("walk_already_on", "walk already on, start missed"),
    CueKey.WALK_STARTED_EARLIER: _make_signal_spec(
        "walk_already_on", "walk was already on", logged_key="walk_already_on"
    ),
    CueKey.DONT_WALK: _make_signal_spec("dont_walk", "signal red"),
    CueKey.SIGNAL_CHANGED: _make_signal_spec("dont_walk", "signal changed", logged_key="dont_walk"),
    CueKey.SIGNAL_AGAINST: _make_signal_spec("dont_walk", "signal red", logged_key="dont_walk"),
    CueKey.FLASHING: _make_signal_spec("flashing", "signal flashing"),
    CueKey.GONE_DARK: _make_signal_spec("flashing", "signal gone dark", logged_key="flashing"),
    CueKey.SIGNAL_LOST: _make_signal_spec("signal_lost", "signal lost"),
    CueKey.WAITING: CueSpec("status", Priority.ROUTINE, earcon="waiting", haptic_pattern="waiting"),
    CueKey.WALKING: CueSpec("status", Priority.ROUTINE, earcon="walking"),
    CueKey.SEARCHING: CueSpec("status", Priority.ROUTINE, earcon="heartbeat", phrase="looking for a signal"),
    CueKey.NO_SIGNAL: CueSpec("status", Priority.ROUTINE, earcon="signal_lost", phrase="recognised nothing"),
    CueKey.NO_COLOUR: CueSpec(
        "status", Priority.ROUTINE, earcon="signal_lost", phrase="with this camera, signal reading is off"
    ),
    # "Crosswalk" would become "walk" if its start were clipped.
    CueKey.CROSSWALK: CueSpec("crosswalk", Priority.ROUTINE, earcon="crosswalk", phrase="crossing", speaks_side=True),
    CueKey.LINE_UP: CueSpec(
        "crosswalk",
        Priority.ROUTINE,
        earcon="crosswalk",
        haptic_pattern="notice",
        phrase="pointing too far",
        speaks_side=True,
    ),
    CueKey.VEERING: CueSpec(
        "crosswalk", Priority.ROUTINE, earcon="crosswalk", haptic_pattern="notice", phrase="veering", speaks_side=True
    ),
    CueKey.LINED_UP: CueSpec("crosswalk", Priority.ROUTINE, earcon="crosswalk", phrase="lined up"),
    # Not "far kerb": the kerb of a traffic island looks the same.
    CueKey.FAR_KERB: CueSpec("crosswalk", Priority.ROUTINE, earcon="crosswalk", phrase="kerb", speaks_side=True),
    CueKey.STALLED: _make_fault_spec("vision stopped"),
    CueKey.FROZEN: _make_fault_spec("camera frozen"),
    CueKey.BLANK: _make_fault_spec("camera dark or covered"),
    CueKey.BLURRED: _make_fault_spec("camera blurred, wipe the lens"),
    CueKey.GLARE: _make_fault_spec("camera dazzled, shade the lens"),
    CueKey.ROTATED: _make_fault_spec("camera turned, straighten it"),
    CueKey.VISIBLE_LOST: _make_fault_spec("visible camera stopped, signal reading off"),
    CueKey.VISIBLE_DARK: _make_fault_spec("visible camera dark or covered"),
    CueKey.THERMAL_LOST: _make_fault_spec("thermal camera stopped"),
    CueKey.THERMAL_COVERED: _make_fault_spec("thermal camera covered"),
    CueKey.MISMATCHED: _make_fault_spec("model for this camera is wrong"),
    CueKey.HOT: _make_fault_spec("device hot, vision slower"),
    CueKey.SLOW: _make_fault_spec("vision slow, warnings late"),
    CueKey.BATTERY_LOW: _make_fault_spec("battery low"),
    CueKey.BATTERY_EMPTY: _make_fault_spec("battery nearly empty"),
    CueKey.UNDERVOLTAGE: _make_fault_spec("power supply weak"),
    CueKey.MOTORS_LOST: _make_fault_spec("vibration stopped"),
    CueKey.BUTTONS_LOST: _make_fault_spec("a button stopped"),
    CueKey.RECORDING_LOST: _make_fault_spec("recording stopped"),
    CueKey.STOPPING: _make_fault_spec("guidance ending"),
    CueKey.SOUND_LOST: _make_fault_spec("sound stopped"),
    CueKey.RECOVERED: _make_recovery_spec("working again"),
    CueKey.VISIBLE_RECOVERED: _make_recovery_spec("visible camera working again"),
    CueKey.THERMAL_RECOVERED: _make_recovery_spec("thermal camera working again"),
    CueKey.COOLED: _make_recovery_spec("device cooled"),
    CueKey.SPEED_RECOVERED: _make_recovery_spec("vision speed restored"),
    CueKey.BATTERY_RECOVERED: _make_recovery_spec("battery charging"),
    CueKey.POWER_RECOVERED: _make_recovery_spec("power supply steady"),
    CueKey.SOUND_RECOVERED: _make_recovery_spec("sound working again"),
    CueKey.MOTORS_RECOVERED: _make_recovery_spec("vibration working again"),
    CueKey.BUTTONS_RECOVERED: _make_recovery_spec("buttons working again"),
    CueKey.SHUTTER: CueSpec("status", Priority.ROUTINE, earcon="shutter"),
    CueKey.READY: CueSpec("status", Priority.ROUTINE, earcon="ready", haptic_pattern="notice", phrase="ready"),
    CueKey.HEARTBEAT: CueSpec("status", Priority.ROUTINE, earcon="heartbeat"),
    CueKey.HUSH: CueSpec("status", Priority.ROUTINE, earcon="heartbeat"),
    CueKey.NARRATION: CueSpec("status", Priority.ROUTINE, earcon=None),
    CueKey.DESCRIBED: _make_answer_spec(None),
    CueKey.DESCRIBED_CROSSWALK: replace(_make_answer_spec("crossing", logged_key="described"), speaks_side=True),
    CueKey.DESCRIBED_SIGNAL: replace(_make_answer_spec("signal", logged_key="described"), speaks_side=True),
    # "Sidewalk" would become "walk" if its start were clipped.
    CueKey.UNDERFOOT_SIDEWALK: _make_answer_spec("paving underfoot", logged_key="underfoot"),
    CueKey.UNDERFOOT_ROAD: _make_answer_spec("road underfoot", logged_key="underfoot"),
    CueKey.UNDERFOOT_STAIRS: _make_answer_spec("stairs underfoot", logged_key="underfoot"),
    CueKey.WALKWAY_UNWATCHED: _make_answer_spec("thermal camera only, path hazards are missed"),
    CueKey.GROUND_UNTRACKED: _make_answer_spec("ground hard to see, path hazards are missed"),
    CueKey.UNRECOGNISED: _make_answer_spec("recognised nothing"),
    # "Working" alone sounds too much like "walking".
    CueKey.RUNNING: _make_answer_spec("device running"),
    CueKey.VOLUME_1: _make_answer_spec("volume one", logged_key="volume"),
    CueKey.VOLUME_2: _make_answer_spec("volume two", logged_key="volume"),
    CueKey.VOLUME_3: _make_answer_spec("volume three", logged_key="volume"),
    CueKey.VOLUME_4: _make_answer_spec("volume four", logged_key="volume"),
    CueKey.VOLUME_5: _make_answer_spec("volume five", logged_key="volume"),
    CueKey.VERBOSITY_FULL: _make_answer_spec("full notices", logged_key="verbosity"),
    CueKey.VERBOSITY_BRIEF: _make_answer_spec("short notices", logged_key="verbosity"),
    CueKey.VERBOSITY_TONES: _make_answer_spec("notices as tones", logged_key="verbosity"),
    CueKey.BLIND_SPOTS_POLES: _make_answer_spec("kerbs and poles are often missed", logged_key="blind_spots"),
    CueKey.BLIND_SPOTS_STAIRS: _make_answer_spec("edges, stairs and holes are often missed", logged_key="blind_spots"),
    CueKey.BLIND_SPOTS_HEAD: _make_answer_spec("things at head height are often missed", logged_key="blind_spots"),
    CueKey.BLIND_SPOTS_VIEW: _make_answer_spec("anything out of view is missed", logged_key="blind_spots"),
    CueKey.BLIND_SPOTS_AID: _make_answer_spec("keep using your cane or guide dog", logged_key="blind_spots"),
}
BLIND_SPOT_KEYS = tuple(CueKey(key) for key, spec in CUE_SPECS.items() if spec.logged_key == "blind_spots")
