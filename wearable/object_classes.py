"""The class table: size and motion priors, spoken name, guide-dog rule and roadside group of each label."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Literal

from wearable.messages import Hazard

RoadsideGroup = Literal["visual", "walking", "burden"]
"""The impairment or load for which the roadside controller extends the green phase."""


class ObjectGroup(StrEnum):
    """Detectors confuse labels within a group, so a track may change its label but not its group."""

    PERSON = auto()
    TWO_WHEELER = auto()
    VEHICLE = auto()
    DOG = auto()
    OBSTACLE = auto()
    GROUND = auto()
    """Lies on the ground, like a pothole. It is ranged from the ground plane, and `height_m` is not used."""


class GuideDogRule(StrEnum):
    """What the guide-dog profile does with a notice about a slow object. Urgent warnings are never suppressed."""

    ANNOUNCE = auto()
    SUPPRESS_IF_PASSING = auto()
    SUPPRESS = auto()


@dataclass(frozen=True, kw_only=True)
class ObjectClass:
    group: ObjectGroup
    spoken_name: str
    """The English noun, which is a key of the voice packs. It must not sound like "walk"."""
    height_m: float
    width_m: float
    """The width seen from the front."""
    length_m: float
    """The largest horizontal extent seen from any side."""
    speed_m_s: float
    """The typical speed relative to the wearer."""
    acceleration_m_s2: float
    """The typical change of speed in one second."""
    guide_dog_rule: GuideDogRule = GuideDogRule.ANNOUNCE
    roadside_group: RoadsideGroup | None = None

    @property
    def is_wheeled(self) -> bool:
        return self.group in (ObjectGroup.TWO_WHEELER, ObjectGroup.VEHICLE)


def _make_person_class(
    spoken_name: str, size_m: tuple[float, float, float], speed_m_s: float, roadside_group: RoadsideGroup | None = None
) -> ObjectClass:
    """`size_m` is the height, width and length of one box around the person and whatever they have with them."""
    return replace(
        _make_class(ObjectGroup.PERSON, spoken_name, size_m, speed_m_s=speed_m_s, acceleration_m_s2=0.5),
        guide_dog_rule=GuideDogRule.SUPPRESS_IF_PASSING,
        roadside_group=roadside_group,
    )


def _make_obstacle_class(spoken_name: str, size_m: tuple[float, float, float]) -> ObjectClass:
    obstacle = _make_class(ObjectGroup.OBSTACLE, spoken_name, size_m, speed_m_s=1.5, acceleration_m_s2=0.2)
    return replace(obstacle, guide_dog_rule=GuideDogRule.SUPPRESS)


def _make_class(
    group: ObjectGroup,
    spoken_name: str,
    size_m: tuple[float, float, float],
    speed_m_s: float = 8.0,
    acceleration_m_s2: float = 2.0,
) -> ObjectClass:
    """`size_m` is the height, width and length. The default motion priors are those of a motor vehicle."""
    height_m, width_m, length_m = size_m
    return ObjectClass(
        group=group,
        spoken_name=spoken_name,
        height_m=height_m,
        width_m=width_m,
        length_m=length_m,
        speed_m_s=speed_m_s,
        acceleration_m_s2=acceleration_m_s2,
    )


OBJECT_CLASSES: dict[str, ObjectClass] = {
    "person": _make_person_class("person", (1.72, 0.5, 0.85), speed_m_s=3.0),
    "bicycle": _make_class(ObjectGroup.TWO_WHEELER, "bicycle", (1.05, 0.55, 1.8), speed_m_s=5.0, acceleration_m_s2=0.5),
    "motorcycle": _make_class(ObjectGroup.TWO_WHEELER, "motorcycle", (1.2, 0.7, 2.1)),
    "car": _make_class(ObjectGroup.VEHICLE, "car", (1.55, 1.8, 5.0)),
    "bus": _make_class(ObjectGroup.VEHICLE, "bus", (3.1, 2.5, 12.0)),
    "truck": _make_class(ObjectGroup.VEHICLE, "truck", (2.4, 2.1, 8.0)),
    "dog": _make_class(ObjectGroup.DOG, "dog", (0.55, 0.3, 1.1), speed_m_s=2.5, acceleration_m_s2=0.5),
    "bench": _make_obstacle_class("bench", (0.85, 0.6, 2.4)),
    "fire hydrant": _make_obstacle_class("fire hydrant", (0.75, 0.35, 0.6)),
    "wheelchair": _make_person_class("wheelchair", (1.3, 0.7, 1.25), speed_m_s=3.0),
    "person with blindstick": _make_person_class("white cane", (1.72, 0.7, 1.6), 3.0, "visual"),
    "person with wheelchair": _make_person_class("wheelchair", (1.3, 0.7, 1.25), 3.0, "walking"),
    "person with rollator": _make_person_class("rollator", (1.6, 0.65, 1.2), 2.5, "walking"),
    "person with crutches": _make_person_class("crutches", (1.7, 0.8, 1.1), 2.5, "walking"),
    "person with walking stick": _make_person_class("stick user", (1.65, 0.6, 1.0), 2.5, "walking"),
    "person with luggage": _make_person_class("luggage", (1.72, 0.8, 1.5), 3.0, "burden"),
    "person with stroller": _make_person_class("stroller", (1.7, 0.65, 1.8), 3.0, "burden"),
    "person with bicycle": _make_person_class("bicycle", (1.72, 0.9, 1.9), 3.5, "burden"),
    "person with luggage trolley": _make_person_class("trolley", (1.72, 0.7, 1.8), 3.0, "burden"),
    # Another dog distracts a guide dog, so its handler is announced even when passing.
    "person with dog": replace(
        _make_person_class("dog handler", (1.72, 1.0, 2.2), 3.0, "burden"), guide_dog_rule=GuideDogRule.ANNOUNCE
    ),
}
UNKNOWN_CLASS = replace(_make_obstacle_class("obstacle", (1.0, 0.5, 3.0)), speed_m_s=3.0, acceleration_m_s2=0.3)
"""The priors for a label that is not in `OBJECT_CLASSES`."""
IGNORED_LABELS = frozenset({"traffic light"})
"""Labels that are detected but not tracked, because the objects hang above the wearer's path."""
LABEL_SYNONYMS = {
    "pedestrian": "person",
    "people": "person",
    "human": "person",
    "bike": "bicycle",
    "motorbike": "motorcycle",
    "moped": "motorcycle",
    "automobile": "car",
    "lorry": "truck",
    "hydrant": "fire hydrant",
    # The spellings in the TD4PWMR paper.
    "person without mobility restrictions": "person",
    "person with shopping/luggage trolley": "person with luggage trolley",
}
GROUP_TEMPLATES: dict[ObjectGroup, ObjectClass] = {
    ObjectGroup.PERSON: OBJECT_CLASSES["person"],
    ObjectGroup.TWO_WHEELER: OBJECT_CLASSES["bicycle"],
    ObjectGroup.VEHICLE: OBJECT_CLASSES["car"],
    ObjectGroup.DOG: OBJECT_CLASSES["dog"],
    ObjectGroup.OBSTACLE: UNKNOWN_CLASS,
    ObjectGroup.GROUND: replace(
        OBJECT_CLASSES["bench"],
        group=ObjectGroup.GROUND,
        spoken_name=UNKNOWN_CLASS.spoken_name,
        width_m=0.5,
        length_m=1.5,
        guide_dog_rule=GuideDogRule.ANNOUNCE,
    ),
}
"""The priors that a definition inherits from its group, and the noun that is spoken if its own has no audio."""
type ClassTable = Mapping[str, ObjectClass]
"""The classes that the loaded models add to `OBJECT_CLASSES`. See `class_definitions.build_class_table`."""
EMPTY_CLASS_TABLE: ClassTable = {}


def get_object_class(label: str, class_table: ClassTable = EMPTY_CLASS_TABLE) -> ObjectClass:
    return class_table.get(label) or OBJECT_CLASSES.get(LABEL_SYNONYMS.get(label, label), UNKNOWN_CLASS)


def get_hazard_class(hazard: Hazard) -> ObjectClass:
    """Return the hazard's built-in class or, for a class that a model adds, the template of its group."""
    if hazard.added_class_group:
        return GROUP_TEMPLATES[ObjectGroup(hazard.added_class_group)]
    return get_object_class(hazard.label)
