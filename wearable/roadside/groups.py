"""Mobility groups and their maximum green extensions."""

import re
from collections.abc import Sequence
from typing import Literal

from wearable.object_classes import OBJECT_CLASSES

MobilityGroup = Literal["visual", "walking", "burden", "anyone", "unseen"]
"""The values are the `reason` of a request record.

visual, walking, burden: a visual impairment, a walking impairment, or a load such as a stroller.
anyone: a person whom the model cannot classify further.
unseen: a person who is assumed to be present because a camera has failed.
"""
GROUP_PRIORITY: tuple[MobilityGroup, ...] = ("visual", "walking", "burden", "anyone", "unseen")
MAX_EXTENSION_S: dict[MobilityGroup, int] = {"visual": 8, "walking": 6, "burden": 3}
MOBILITY_CLASSES: dict[str, MobilityGroup] = {
    label: object_class.roadside_group for label, object_class in OBJECT_CLASSES.items() if object_class.roadside_group
}


def find_missing_classes(classes: Sequence[str]) -> list[str]:
    model_classes = set(map(_normalize_class_name, classes))
    return [name for name in MOBILITY_CLASSES if name not in model_classes]


def map_classes_to_groups(classes: Sequence[str]) -> dict[str, MobilityGroup]:
    """Return the group of each qualifying class. If a mobility class is missing, any person is `anyone`."""
    groups: dict[str, MobilityGroup] = {}
    for name in classes:
        if group := MOBILITY_CLASSES.get(_normalize_class_name(name)):
            groups[name] = group
        elif find_missing_classes(classes) and re.match(r"(person|pedestrian|people)\b", _normalize_class_name(name)):
            groups[name] = "anyone"
    return groups


def _normalize_class_name(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", name.strip().lower()))
