"""The sentences and example cues of `wearable tutorial`."""

from dataclasses import dataclass

from wearable.events import BLIND_SPOT_KEYS, CueKey
from wearable.messages import Cue, Direction, Hazard, HazardKind, WarningLevel


@dataclass(frozen=True)
class Lesson:
    sentence: str
    examples: tuple[Cue, ...] = ()


def _make_lesson(sentence: str, *keys: CueKey) -> Lesson:
    return Lesson(sentence, tuple(Cue(0, key) for key in keys))


def _make_hazard_cue(
    key: CueKey, label: str, direction: Direction, bearing_deg: float, kind: HazardKind = HazardKind.OBJECT
) -> Cue:
    level = WarningLevel.URGENT if key == CueKey.URGENT else WarningLevel.NOTICE
    hazard = Hazard(
        hazard_id=0,
        label=label,
        box=None,
        bearing_deg=bearing_deg,
        distance_m=4.0,
        ttc_s=3.0,
        clearance_m=0.0,
        closing_speed_m_s=0.0,
        direction=direction,
        is_fast=label == "car",
        is_on_collision_course=True,
        level=level,
        kind=kind,
    )
    return Cue(0, key, hazard)


def _make_walkway_cue(label: str, direction: Direction, bearing_deg: float) -> Cue:
    return _make_hazard_cue(CueKey.NOTICE, label, direction, bearing_deg, HazardKind.WALKWAY)


LESSONS = (
    _make_lesson("This is a lesson. The camera is off."),
    _make_lesson("Press hush to skip ahead, or describe to repeat."),
    _make_lesson("The device has blind spots, and stays silent about them.", *BLIND_SPOT_KEYS),
    Lesson(
        "A notice is one note and one pulse, on the side of the thing.",
        (_make_hazard_cue(CueKey.NOTICE, "person", "left", -30), _make_hazard_cue(CueKey.NOTICE, "car", "right", 30)),
    ),
    Lesson(
        "An urgent warning is three high notes and six quick pulses.",
        (_make_hazard_cue(CueKey.URGENT, "person", "ahead", 0),),
    ),
    Lesson(
        "Fixed things in your path are named, such as a pole, stairs or a road.",
        (
            _make_walkway_cue("pole", "right", 5),
            _make_walkway_cue("overhead", "ahead", 0),
            _make_walkway_cue("kerb", "ahead", 0),
        ),
    ),
    Lesson(
        "The motor on its side pulses faster as you get nearer.",
        (Cue(0, CueKey.PROXIMITY, is_audible=False, side="right"),) * 3,
    ),
    _make_lesson("A red signal is one low note and two taps.", CueKey.DONT_WALK),
    _make_lesson("A low tick and two taps repeat while a signal is being read.", CueKey.WAITING),
    _make_lesson("The start of a walk signal is a rising run. It feels short, short, long.", CueKey.WALK_STARTED),
    _make_lesson("A high tick repeats while that signal lasts.", CueKey.WALKING),
    _make_lesson("Vehicles may still turn across your path. You judge the traffic."),
    _make_lesson("A walk signal whose start was missed is two even notes and two taps.", CueKey.WALK_ALREADY_ON),
    _make_lesson("A flashing signal is four low notes and two taps.", CueKey.FLASHING),
    _make_lesson("A lost signal is two falling notes and two taps.", CueKey.SIGNAL_LOST),
    Lesson(
        "Three wavering notes are about the stripes. A pulse shows the side that you drift to.",
        (Cue(0, CueKey.CROSSWALK), Cue(0, CueKey.VEERING, side="left")),
    ),
    _make_lesson("A fault is three falling notes and two long pulses.", CueKey.BLANK),
    _make_lesson("Three rising notes and one pulse mean that the device works.", CueKey.READY, CueKey.RECOVERED),
    _make_lesson("One soft note after a long silence shows that it is still on.", CueKey.HEARTBEAT),
    _make_lesson("A quick double tick is a thermal camera pausing for a moment.", CueKey.SHUTTER),
    _make_lesson("The hush button pauses routine speech. Faults and urgent warnings still sound.", CueKey.HUSH),
    _make_lesson("The describe button names the nearest things, after two light notes.", CueKey.UNRECOGNISED),
    _make_lesson("Press it twice for the status.", CueKey.RUNNING),
    _make_lesson("Hold it to change the volume. Hold hush to change the length of notices."),
    _make_lesson("The crossing button repeats the signal, or looks for one.", CueKey.SEARCHING),
    _make_lesson("That is the end of the lesson."),
)
