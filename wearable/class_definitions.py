"""Class names, and the definitions of classes that a dataset adds to a model.

A definition is given with the data, stored in the checkpoint, the ONNX metadata and the flight log, and converted to
an `ObjectClass` for guidance. Its field names are part of those formats.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
from msgspec import Meta

from wearable.object_classes import (
    GROUP_TEMPLATES,
    IGNORED_LABELS,
    LABEL_SYNONYMS,
    OBJECT_CLASSES,
    ClassTable,
    ObjectClass,
    ObjectGroup,
)

SizeM = Annotated[float, Meta(ge=0.02, le=50)]
MAX_SPOKEN_NAME_LENGTH = 30


class ClassDefinition(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    spoken_name: str | None = None
    """None speaks the noun of the group."""
    group: ObjectGroup = ObjectGroup.OBSTACLE
    height_m: SizeM | None = None
    width_m: SizeM | None = None
    length_m: SizeM | None = None
    """A size of None is that of the group's template."""
    aliases: tuple[str, ...] = ()
    """Other names that datasets use for this class."""
    speech_wav: bytes = b""
    """`spoken_name` as a WAV file, which is added to the voice pack when the model is loaded."""

    def to_object_class(self) -> ObjectClass:
        template = GROUP_TEMPLATES[self.group]
        width_m = self.width_m or template.width_m
        return replace(
            template,
            spoken_name=self.spoken_name or template.spoken_name,
            height_m=self.height_m or template.height_m,
            width_m=width_m,
            length_m=max(self.length_m or template.length_m, width_m),
        )


def _define_class(
    name: str, group: ObjectGroup, size_m: tuple[float | None, float, float], *aliases: str
) -> ClassDefinition:
    height_m, width_m, length_m = size_m
    return ClassDefinition(
        name=name, spoken_name=name, group=group, height_m=height_m, width_m=width_m, length_m=length_m, aliases=aliases
    )


COMMON_DEFINITIONS = {
    definition.name: definition
    for definition in (
        _define_class("child", ObjectGroup.PERSON, (1.2, 0.35, 0.6), "kid", "children"),
        _define_class("cyclist", ObjectGroup.TWO_WHEELER, (1.7, 0.6, 1.8), "bicyclist"),
        _define_class("scooter", ObjectGroup.TWO_WHEELER, (1.15, 0.5, 1.8), "e-scooter", "electric scooter"),
        _define_class("van", ObjectGroup.VEHICLE, (2.1, 2.0, 6.0), "minivan", "minibus"),
        _define_class("vehicle", ObjectGroup.VEHICLE, (1.55, 1.8, 5.0)),
        _define_class("tram", ObjectGroup.VEHICLE, (3.4, 2.4, 30.0), "streetcar"),
        _define_class("bollard", ObjectGroup.OBSTACLE, (0.9, 0.2, 0.4)),
        _define_class("cone", ObjectGroup.OBSTACLE, (0.7, 0.35, 0.5), "traffic cone", "safety cone"),
        _define_class("pole", ObjectGroup.OBSTACLE, (3.0, 0.15, 0.5), "post", "lamp post", "utility pole"),
        _define_class("bin", ObjectGroup.OBSTACLE, (1.0, 0.55, 1.2), "trash can", "trash bin", "garbage bin"),
        _define_class("barrier", ObjectGroup.OBSTACLE, (1.0, 0.5, 3.0), "barricade"),
        _define_class("pothole", ObjectGroup.GROUND, (None, 0.5, 1.5)),
        _define_class("puddle", ObjectGroup.GROUND, (None, 0.6, 2.5)),
        _define_class("manhole", ObjectGroup.GROUND, (None, 0.7, 1.0), "open manhole"),
        _define_class("speed bump", ObjectGroup.GROUND, (None, 2.0, 4.0), "speed breaker"),
        _define_class("stairs", ObjectGroup.GROUND, (None, 1.2, 4.0), "stair", "staircase", "steps"),
    )
}
"""Classes of public datasets that need no definition from the user."""


def _strip_separators(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


_CANONICAL_NAMES = {
    _strip_separators(spelling): name
    for spelling, name in (
        *((name, name) for name in (*OBJECT_CLASSES, *IGNORED_LABELS, *COMMON_DEFINITIONS)),
        *((alias, name) for name, definition in COMMON_DEFINITIONS.items() for alias in definition.aliases),
        *LABEL_SYNONYMS.items(),
    )
}


def normalize_class_name(name: object) -> str:
    """Return `name` in lowercase or, for a known class in any spelling, plural or synonym, its canonical name."""
    lowercase_name = " ".join(unicodedata.normalize("NFKC", str(name)).lower().split()).rstrip(".,;")
    key = _strip_separators(lowercase_name)
    return _CANONICAL_NAMES.get(key) or _CANONICAL_NAMES.get(key.removesuffix("s"), lowercase_name)


def is_built_in_class(name: str) -> bool:
    return name in OBJECT_CLASSES or name in LABEL_SYNONYMS or name in IGNORED_LABELS


def is_speakable(text: str) -> bool:
    """Return whether `text` is a short phrase of words that cannot be mistaken for a pedestrian signal's "walk"."""
    is_words = re.fullmatch(r"[^\W\d_]{2,}(?:[ '-][^\W\d_]+)*", text) is not None
    return is_words and len(text) <= MAX_SPOKEN_NAME_LENGTH and "walk" not in text.lower()


def make_default_definition(name: str) -> ClassDefinition:
    """Return the common definition of `name`, or else an obstacle that is spoken by its name if that is speakable."""
    if common := COMMON_DEFINITIONS.get(normalize_class_name(name)):
        return msgspec.structs.replace(common, name=name, aliases=())
    spoken_name = name.replace("_", " ")
    return ClassDefinition(name=name, spoken_name=spoken_name if is_speakable(spoken_name) else None)


def complete_definitions(classes: Sequence[str], definitions: Iterable[ClassDefinition]) -> tuple[ClassDefinition, ...]:
    """Return a definition for each of `classes` that is not built in: the last one given, or else the default."""
    given = {definition.name: definition for definition in definitions}
    return tuple(given.get(name) or make_default_definition(name) for name in classes if not is_built_in_class(name))


def build_class_table(definitions: Iterable[ClassDefinition]) -> ClassTable:
    return {definition.name: definition.to_object_class() for definition in definitions}
