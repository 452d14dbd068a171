"""Scoring of the cues given on a real clip against its labelled encounters."""

import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Literal

import msgspec
import numpy as np

from wearable.events import CueKey
from wearable.geometry.boxes import compute_iou_matrix
from wearable.messages import Cue
from wearable.object_classes import ObjectGroup, get_object_class
from wearable_bench.accuracy.mot_labels import BoxesById

MIN_LEAD_S = 1.0
"""A cue that starts later than this before the closest approach leaves no time to react."""
_MATCH_IOU = 0.4
_START_TOLERANCE_S = 0.5


class Encounter(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One row of encounters.toml, which defines the fields."""

    kind: Literal["in_path", "close_pass"]
    group: ObjectGroup
    start_t: float
    closest_t: float
    track: int | None = None
    side: Literal["left", "right"] | None = None
    max_range_m: float = math.inf


class ClipLabels(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    split: Literal["tuning", "held_out"]
    crowds: tuple[tuple[float, float], ...] = ()
    encounters: tuple[Encounter, ...] = ()


@dataclass(frozen=True)
class ScoredCue:
    cue: Cue
    encounter: Encounter | None
    verdict: Literal["useful", "late", "needless"]


def read_labels(file_name: str = "encounters.toml") -> dict[str, ClipLabels]:
    """Return the labels by the stem of each clip's file name."""
    text = resources.files(__package__).joinpath(file_name).read_text("utf-8")
    return msgspec.convert(tomllib.loads(text), dict[str, ClipLabels])


def find_track_id(box: Sequence[float], true_boxes: BoxesById) -> int | None:
    """Return the id of the one of `true_boxes` that best matches `box`, if any does."""
    if not true_boxes:
        return None
    ious = compute_iou_matrix(np.array([box]), np.array(list(true_boxes.values())))[0]
    return list(true_boxes)[int(ious.argmax())] if ious.max() >= _MATCH_IOU else None


def score_cue(cue: Cue, track_id: int | None, labels: ClipLabels) -> ScoredCue:
    """`track_id` is the ground-truth id of the cue's hazard. An urgent warning of a close pass is needless."""
    if cue.hazard is None:
        is_in_crowd = any(start_t <= cue.t <= end_t for start_t, end_t in labels.crowds)
        return ScoredCue(cue, None, "useful" if is_in_crowd else "needless")
    group = get_object_class(cue.hazard.label).group
    for encounter in labels.encounters:
        is_same_object = encounter.group == group and encounter.track in (None, track_id)
        is_on_side = encounter.side in (None, "left" if cue.hazard.bearing_deg < 0 else "right")
        is_during = encounter.start_t - _START_TOLERANCE_S <= cue.t <= encounter.closest_t
        if is_same_object and is_on_side and is_during and cue.hazard.distance_m <= encounter.max_range_m:
            if cue.key == CueKey.URGENT and encounter.kind != "in_path":
                return ScoredCue(cue, encounter, "needless")
            return ScoredCue(cue, encounter, "useful" if encounter.closest_t - cue.t >= MIN_LEAD_S else "late")
    return ScoredCue(cue, None, "needless")
