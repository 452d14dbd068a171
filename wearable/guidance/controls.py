"""Button handling: describe, status, volume, verbosity and hush, and the announcements at start-up."""

import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from typing import get_args

from msgspec.structs import replace

from wearable.config import VOLUME_STEPS, Preferences, SpeechSettings, Verbosity
from wearable.events import BLIND_SPOT_KEYS, CUE_SPECS, Button, CueKey, FaultKey
from wearable.guidance.cue_request import Admission, CueRequest, SchedulerStatus, StartedCue
from wearable.messages import Cue, Hazard, HazardKind
from wearable.object_classes import get_hazard_class

_VERBOSITIES: tuple[Verbosity, ...] = get_args(Verbosity)
_DOUBLE_PRESS_WINDOW_S = 0.8
_MAX_DESCRIBED_OBJECTS = 3
_COVERAGE_KEYS = frozenset({CueKey.WALKWAY_UNWATCHED, CueKey.GROUND_UNTRACKED})
"""These report that warnings have stopped, so hush does not discard them, and they repeat once if pre-empted."""
_ANSWER_TIMEOUT_S = 5.0
"""An answer that other cues have blocked for this long is dropped."""


class _Topic(Enum):
    """One part of an answer. Its phrase is chosen when the audio channel is free, so it is never stale."""

    FAULTS = auto()
    PATH = auto()
    OBJECT = auto()
    RUNNING = auto()
    VOLUME = auto()
    VERBOSITY = auto()


_STATUS_TOPICS = (_Topic.FAULTS, _Topic.RUNNING, _Topic.VOLUME, _Topic.VERBOSITY)
_DESCRIBE_TOPICS = (_Topic.FAULTS, _Topic.PATH, *[_Topic.OBJECT] * _MAX_DESCRIBED_OBJECTS)
_MULTI_PART_TOPICS = (_Topic.FAULTS, _Topic.PATH)
"""These stay pending until all of their cues have been given."""
_AnswerPart = tuple[Cue, set[object]]
"""A cue, and the items that it adds to `ButtonController._answered_items`."""


class ButtonController:
    def __init__(self, speech: SpeechSettings, preferences: Preferences) -> None:
        self.preferences = preferences
        self._speech = speech
        # The volume of the settings replaces the nearest step, so that the buttons can always return to it.
        self._default_volume_index = _find_nearest_index(speech.volume, VOLUME_STEPS)
        self._volumes = list(VOLUME_STEPS)
        self._volumes[self._default_volume_index] = speech.volume

        self._pending_topics: deque[_Topic] = deque()
        self._answered_items: set[object] = set()
        """The topics, fault keys, hazard ids and sectors that the current answer has covered."""
        self._is_new_answer = False
        self._answer_due_t = -math.inf
        self._last_describe_t = -math.inf

        self._is_introducing = not preferences.introduced
        self._repeatable_keys: set[CueKey] = set()
        self._startup_queue: deque[CueKey | _Topic] = deque(BLIND_SPOT_KEYS if self._is_introducing else ())
        if preferences.volume:
            self._startup_queue.append(_Topic.VOLUME)
        if preferences.verbosity:
            self._startup_queue.append(_Topic.VERBOSITY)

    @property
    def verbosity(self) -> Verbosity:
        return self.preferences.verbosity or self._speech.verbosity

    @property
    def _volume_index(self) -> int:
        return _find_nearest_index(self.preferences.volume or self._speech.volume, self._volumes)

    def handle_presses(self, now: float, buttons: Collection[Button]) -> list[CueRequest]:
        """Apply the pressed `buttons`. Only hush gives a request at once; answers come from `request_cues`."""
        if Button.DESCRIBE in buttons or Button.STATUS in buttons:
            is_status = Button.STATUS in buttons or now - self._last_describe_t < _DOUBLE_PRESS_WINDOW_S
            self._begin_answer(now, _STATUS_TOPICS if is_status else _DESCRIBE_TOPICS)
            self._last_describe_t = now
        is_louder = Button.LOUDER in buttons or Button.VOLUME in buttons
        if is_louder != (Button.QUIETER in buttons):
            self._change_volume(1 if is_louder else -1, wrap=Button.VOLUME in buttons)
            self._begin_answer(now, [_Topic.VOLUME])
        if Button.HUSH in buttons:
            self._cancel_speech()
        if Button.VERBOSITY in buttons:
            self._cycle_verbosity()
            self._begin_answer(now, [_Topic.VERBOSITY])
        return [CueRequest(Cue(now, CueKey.HUSH), Admission.UP_TO_SIGNAL)] if Button.HUSH in buttons else []

    def enqueue_announcement(self, key: CueKey) -> None:
        """Say `key`, one of _COVERAGE_KEYS, once, when the audio channel is free."""
        self._startup_queue.append(key)
        self._repeatable_keys.add(key)

    def handle_preemption(self, preempted_cue: Cue) -> None:
        """If a blind spot is cut off, the list is announced again at the next start."""
        if preempted_cue.key in BLIND_SPOT_KEYS:
            self._is_introducing = False
        elif preempted_cue.key in self._repeatable_keys:
            self._repeatable_keys.remove(preempted_cue.key)
            self._startup_queue.appendleft(preempted_cue.key)

    def request_cues(
        self,
        now: float,
        hazards: Sequence[Hazard] | None,
        path_cues: Sequence[Cue],
        active_faults: Sequence[FaultKey],
        is_ready: bool,
        status: SchedulerStatus,
    ) -> Iterator[CueRequest]:
        """`hazards` is None while no camera works. `is_ready` is False while the "ready" cue is pending.

        `path_cues` describe the path as it is now, in speaking order.
        """
        if now - self._answer_due_t > _ANSWER_TIMEOUT_S:
            self._pending_topics.clear()
        while self._pending_topics:
            if part := self._build_answer_part(now, self._pending_topics[0], hazards, path_cues, active_faults):
                cue, covered_items = part
                admission = Admission.REPLACING_ANSWER if self._is_new_answer else Admission.ANSWER
                yield CueRequest(cue, admission, partial(self._record_answer_part, covered_items))
                return
            self._pending_topics.popleft()
        if is_ready and hazards is not None and FaultKey.SOUND_LOST not in active_faults:
            yield from self._request_startup_cue(now, status)

    def _change_volume(self, step: int, wrap: bool) -> None:
        index = self._volume_index + step
        step_count = len(self._volumes)
        index = index % step_count if wrap else min(max(index, 0), step_count - 1)
        volume = None if index == self._default_volume_index else self._volumes[index]
        self.preferences = replace(self.preferences, volume=volume)

    def _cycle_verbosity(self) -> None:
        verbosity = _VERBOSITIES[(_VERBOSITIES.index(self.verbosity) + 1) % len(_VERBOSITIES)]
        is_default = verbosity == self._speech.verbosity
        self.preferences = replace(self.preferences, verbosity=None if is_default else verbosity)

    def _cancel_speech(self) -> None:
        self._pending_topics.clear()
        if any(item in BLIND_SPOT_KEYS for item in self._startup_queue):
            self._is_introducing = False  # the blind spots are announced again at the next start
        self._startup_queue = deque(item for item in self._startup_queue if item in _COVERAGE_KEYS)

    def _begin_answer(self, now: float, topics: Sequence[_Topic]) -> None:
        self._pending_topics = deque(topics)
        self._answered_items = set()
        self._is_new_answer = True
        self._answer_due_t = now

    def _record_answer_part(self, covered_items: set[object], started: StartedCue) -> None:
        self._answered_items |= covered_items
        self._is_new_answer = False
        self._answer_due_t = started.end_t
        if self._pending_topics[0] not in _MULTI_PART_TOPICS:
            self._pending_topics.popleft()

    def _build_answer_part(
        self,
        now: float,
        topic: _Topic,
        hazards: Sequence[Hazard] | None,
        path_cues: Sequence[Cue],
        active_faults: Sequence[FaultKey],
    ) -> _AnswerPart | None:
        """Return the next cue for `topic`, or None if there is nothing more to say about it."""
        match topic:
            case _Topic.PATH:
                return None if hazards is None else self._describe_next_path_part(path_cues)
            case _Topic.OBJECT:
                return None if hazards is None else self._describe_next_object(now, hazards)
            case _Topic.FAULTS:
                keys = (fault.cue_key for fault in active_faults)
                key = next((key for key in keys if key not in self._answered_items), None)
            case _Topic.RUNNING:
                key = None if active_faults else CueKey.RUNNING
            case _:
                key = self._get_preference_key(topic)
        return (Cue(now, key), {key}) if key else None

    def _describe_next_path_part(self, path_cues: Sequence[Cue]) -> _AnswerPart | None:
        cue = next((cue for cue in path_cues if cue.key not in self._answered_items), None)
        if cue is None:
            return None
        # The surface alone does not replace "recognised nothing", which says that no object was found.
        is_surface = CUE_SPECS[cue.key].logged_key == "underfoot"
        return cue, {cue.key} if is_surface else {cue.key, _Topic.OBJECT}

    def _describe_next_object(self, now: float, hazards: Sequence[Hazard]) -> _AnswerPart | None:
        """Hazards are described by warning level and then by distance. Those in one sector share a phrase."""
        hazards = [hazard for hazard in hazards if hazard.kind is HazardKind.OBJECT]
        remaining = [hazard for hazard in hazards if not {_get_sector(hazard), hazard.hazard_id} & self._answered_items]
        if not remaining:
            has_described_any = _Topic.OBJECT in self._answered_items
            return None if has_described_any else (Cue(now, CueKey.UNRECOGNISED), {_Topic.OBJECT})
        selected = min(remaining, key=lambda hazard: (-hazard.level, hazard.distance_m))
        sector = _get_sector(selected)
        sector_count = sum(_get_sector(hazard) == sector for hazard in hazards)
        cue = Cue(now, CueKey.DESCRIBED, selected, has_multiple_hazards=sector_count > 1)
        return cue, {_Topic.OBJECT, selected.hazard_id, sector}

    def _request_startup_cue(self, now: float, status: SchedulerStatus) -> Iterator[CueRequest]:
        if self._startup_queue:
            item = self._startup_queue[0]
            key = self._get_preference_key(item) if isinstance(item, _Topic) else item
            yield CueRequest(Cue(now, key), Admission.ANSWER, self._advance_startup_queue)
        elif self._is_introducing and not status.is_busy(now):
            self._is_introducing = False
            self.preferences = replace(self.preferences, introduced=True)

    def _advance_startup_queue(self, _: StartedCue) -> None:
        self._startup_queue.popleft()

    def _get_preference_key(self, topic: _Topic) -> CueKey:
        if topic is _Topic.VOLUME:
            return CueKey(f"volume_{self._volume_index + 1}")
        return CueKey(f"verbosity_{self.verbosity}")


def _find_nearest_index(volume: float, volumes: Sequence[float]) -> int:
    return min(range(len(volumes)), key=lambda index: abs(volumes[index] - volume))


def _get_sector(hazard: Hazard) -> tuple[str, str]:
    """Return the hazard's class group and direction."""
    return get_hazard_class(hazard).group, hazard.direction
