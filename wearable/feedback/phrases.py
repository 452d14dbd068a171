"""Selects the voice pack fragments that make up the phrase for a cue."""

from collections.abc import Callable

from wearable.config import Settings, Units
from wearable.events import CUE_SPECS, CueKey
from wearable.feedback.diagnostic_messages import DIAGNOSTIC_SENTENCES
from wearable.feedback.language import ENGLISH
from wearable.feedback.lessons import LESSONS
from wearable.messages import Cue, Hazard, HazardKind
from wearable.object_classes import OBJECT_CLASSES, get_object_class

_PERSON_PLURAL = "people"
_FALLBACK_NOUN = "obstacle"
_APPROACHING = "approaching"
_BUILT_IN_NOUNS = tuple(dict.fromkeys(object_class.spoken_name for object_class in OBJECT_CLASSES.values()))
_WALKWAY_NOUNS = {
    "pole": "pole",
    "wall": "wall",
    "obstacle": "obstacle",
    "overhead": "head height",
    "stairs": "stairs",
    "kerb": "road",
    "drop": "edge",
}
_STAIRS_NOUNS = {1: "stairs up", -1: "stairs down"}
"""By `Hazard.slope`."""
_CLOCK_HOURS = ("nine", "ten", "eleven", "twelve", "one", "two", "three")
_NUMBER_WORDS = {1: "one", 2: "two", 3: "three", 4: "four", 5: "five", 6: "six", 8: "eight", 10: "ten", 15: "fifteen"}
_NUMBER_WORDS |= {20: "twenty", 30: "thirty", 40: "forty"}
_UNITS: dict[Units, tuple[str, float]] = {"metres": ("metre", 1.0), "feet": ("foot", 0.3048), "steps": ("step", 0.7)}
_NUMBER_DELAY_S = 1.3
"""From the start of a cue to the middle of its number."""
_REFERENCE_NOTICE_DURATION_S = 2.09
_MAX_CLOSING_SPEED_M_S = 3.0
"""Two pedestrians walking head-on. Only slow objects get a spoken distance, so higher estimates are noise."""


def select_fragments(cue: Cue, settings: Settings, duration_factor: float = 1.0) -> tuple[str, ...]:
    """Return English fragments in English order. `duration_factor` comes from `compute_duration_factor`."""
    if not (cue.is_audible and cue.has_speech):
        return ()
    hazard = cue.hazard
    if hazard is None:
        spec = CUE_SPECS[cue.key]
        if not spec.phrase:
            return ()
        if cue.distance_m is not None:
            distance_m = cue.distance_m - cue.closing_speed_m_s * _NUMBER_DELAY_S * duration_factor
            return spec.phrase, cue.side, _round_down_distance(distance_m, settings.units)
        return (spec.phrase, cue.side) if spec.speaks_side else (spec.phrase,)
    noun = get_object_class(hazard.label).spoken_name
    if hazard.kind is HazardKind.WALKWAY:
        noun = _STAIRS_NOUNS.get(hazard.slope, _WALKWAY_NOUNS[hazard.label])
    noun = _PERSON_PLURAL if cue.has_multiple_hazards and noun == "person" else noun
    direction = _format_clock_direction(hazard.bearing_deg) if settings.directions == "clock" else hazard.direction
    if cue.key == CueKey.URGENT or cue.omits_distance:
        return noun, direction
    is_approaching = hazard.is_fast and (cue.key == CueKey.NOTICE or hazard.ttc_s is not None)
    return (
        noun,
        direction,
        _APPROACHING if is_approaching else _format_distance(hazard, settings.units, _NUMBER_DELAY_S * duration_factor),
    )


def compute_duration_factor(get_duration_s: Callable[[tuple[str, ...]], float], settings: Settings) -> float:
    """Return a voice's phrase duration relative to that of the bundled voice with default settings."""
    direction = _format_clock_direction(-30) if settings.directions == "clock" else "left"
    return round(get_duration_s(("person", direction, "four metres")) / _REFERENCE_NOTICE_DURATION_S, 1)


def format_english_sentence(fragments: tuple[str, ...]) -> str | None:
    return ENGLISH.format_sentence(fragments)


def list_cue_fragments() -> list[str]:
    """Return every fragment that `select_fragments` can return."""
    return [
        *(name for name in _BUILT_IN_NOUNS if name != _FALLBACK_NOUN),
        *(noun for noun in [*_WALKWAY_NOUNS.values(), *_STAIRS_NOUNS.values()] if noun != _FALLBACK_NOUN),
        *(_PERSON_PLURAL, _FALLBACK_NOUN, _APPROACHING, "left", "ahead", "right"),
        *(_format_clock_direction(bearing_deg) for bearing_deg in range(-90, 91, 30)),
        *(_format_quantity(number, units) for units in _UNITS for number in _NUMBER_WORDS),
        *(spec.phrase for spec in CUE_SPECS.values() if spec.phrase),
    ]


def list_narration_sentences() -> list[str]:
    """Return the sentences of the tutorial and the doctor. Guidance does not load them."""
    return [*(lesson.sentence for lesson in LESSONS), *DIAGNOSTIC_SENTENCES]


def list_pack_texts() -> list[str]:
    """Return every text that a voice pack holds."""
    return list(dict.fromkeys([*list_cue_fragments(), *list_narration_sentences()]))


def _format_clock_direction(bearing_deg: float) -> str:
    return f"{_CLOCK_HOURS[min(max(round(bearing_deg / 30), -3), 3) + 3]} o'clock"


def _format_distance(hazard: Hazard, units: Units, delay_s: float) -> str:
    """Predict the distance `delay_s` from now, and round it down so that errors are on the safe side."""
    distance_m = hazard.distance_m
    if hazard.ttc_s is not None:
        distance_m = max(
            distance_m - min(hazard.closing_speed_m_s, _MAX_CLOSING_SPEED_M_S) * delay_s, hazard.clearance_m
        )
    return _round_down_distance(distance_m, units)


def _round_down_distance(distance_m: float, units: Units) -> str:
    unit_count = distance_m / _UNITS[units][1]
    return _format_quantity(max((number for number in _NUMBER_WORDS if number <= unit_count + 0.3), default=1), units)


def _format_quantity(number: int, units: Units) -> str:
    return f"{_NUMBER_WORDS[number]} {_UNITS[units][0] if number == 1 else units}"
