"""The optional `class_info` entry of a data.yaml, and the choice of the classes that a dataset adds to a model.

class_info:
  pothole: {spoken_name: hole, group: ground, width_m: 0.6, aliases: [road damage]}
"""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from ultralytics.utils import ROOT, YAML

from wearable.class_definitions import (
    MAX_SPOKEN_NAME_LENGTH,
    ClassDefinition,
    is_built_in_class,
    is_speakable,
    make_default_definition,
    normalize_class_name,
)
from wearable.errors import UserError
from wearable.object_classes import ObjectGroup

CLASS_INFO_KEY = "class_info"
_ENTRY_KEYS = ("spoken_name", "group", "height_m", "width_m", "length_m", "aliases")
_MIN_GENERIC_CLASS_COUNT = 12
"""A dataset with this many of COCO's or VOC's names is a general-purpose one, not one made for its classes."""


class ClassInfo(NamedTuple):
    definitions: tuple[ClassDefinition, ...]
    renames: dict[str, str]
    """From each alias to the name of its class."""


def parse_class_info(entries: object, dataset_names: Sequence[str], yaml_path: Path) -> ClassInfo:
    if entries is None:
        return ClassInfo((), {})
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise UserError(
            f"{yaml_path}: {CLASS_INFO_KEY} must map each class name to its keys, as in pothole: {{group: ground}}."
        )
    definitions = []
    for raw_name, entry in entries.items():
        location = f"{yaml_path}: {CLASS_INFO_KEY} of '{raw_name}'"
        definition = _parse_entry(normalize_class_name(raw_name), entry, location)
        if {definition.name, *definition.aliases}.isdisjoint(dataset_names):
            raise UserError(f"{location} matches none of 'names'. Correct the name, or list one under aliases.")
        definitions.append(definition)
    return ClassInfo(tuple(definitions), collect_renames(definitions))


def collect_renames(definitions: Iterable[ClassDefinition]) -> dict[str, str]:
    return {alias: definition.name for definition in definitions for alias in definition.aliases}


def _parse_entry(name: str, entry: dict[Any, Any], location: str) -> ClassDefinition:
    allowed_keys = ("aliases",) if is_built_in_class(name) else _ENTRY_KEYS
    for key in entry:
        if key not in allowed_keys:
            raise UserError(f"{location} cannot have the key '{key}'. Use only: {', '.join(allowed_keys)}.")
    fields = msgspec.to_builtins(make_default_definition(name)) | entry
    if "group" in entry:
        fields["group"] = str(entry["group"]).lower().replace("-", "_").replace(" ", "_")
        if fields["group"] not in ObjectGroup:
            raise UserError(f"{location} has the group '{entry['group']}'. Give one of: {', '.join(ObjectGroup)}.")
    aliases = entry.get("aliases") or []
    fields["aliases"] = [normalize_class_name(alias) for alias in (aliases if isinstance(aliases, list) else [aliases])]
    try:
        definition = msgspec.convert(fields, ClassDefinition)
    except msgspec.ValidationError as error:
        raise UserError(f"{location} is invalid: {error}. Correct it; sizes are in metres.") from error
    if definition.spoken_name is None:
        return definition
    spoken_name = " ".join(definition.spoken_name.lower().split())
    if not is_speakable(spoken_name):
        raise UserError(
            f"{location} has the spoken_name '{definition.spoken_name}'. Give words of up to {MAX_SPOKEN_NAME_LENGTH} "
            "letters in all, without 'walk', which the wearer could take for the pedestrian signal."
        )
    return msgspec.structs.replace(definition, spoken_name=spoken_name)


@cache
def list_standard_classes(dataset_name: str) -> tuple[str, ...]:
    """Return the class names of Ultralytics' "coco" or "VOC" dataset."""
    return tuple(YAML.load(ROOT / f"cfg/datasets/{dataset_name}.yaml")["names"].values())


def find_generic_classes(classes: Sequence[str]) -> set[str]:
    """Return the COCO and VOC classes of a general-purpose dataset, such as "toothbrush", or none for another."""
    generic_classes = set(classes) & {*list_standard_classes("coco"), *list_standard_classes("VOC")}
    return generic_classes if len(generic_classes) >= _MIN_GENERIC_CLASS_COUNT else set()
