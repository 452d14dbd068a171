"""Snapshots of the guidance engine as JSON values, so that a replay can start in the middle of a run.

The engine is a graph of ordinary objects with shared references, which msgspec cannot encode, so it is traversed by
reflection. A snapshot therefore depends on private names, and is used only if the guidance checksum matches. Unlike
pickle, restoring one instantiates only classes of `_STATE_MODULES`, and calls no other code.

Each value other than None, bool, int, float and str is encoded as a list that starts with a type tag.
"""

import itertools
import sys
import zlib
from collections import deque
from enum import Enum
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from wearable.guidance.engine import GuidanceEngine
from wearable.recording.flight.entries import DurationFunction
from wearable.recording.flight.schema import decode_array, encode_array

_JSON_SCALAR_TYPES = {type(None), bool, int, float, str}
_STATE_MODULES = (
    "wearable.guidance",
    "wearable.geometry",
    "wearable.config",
    "wearable.events",
    "wearable.messages",
    "wearable.object_classes",
    "wearable.walkway_messages",
)
"""The modules and packages whose classes a snapshot may hold. The checksum covers all of their source."""


def compute_guidance_checksum(package_directory: Path | None = None) -> int:
    """Return the CRC-32 of the source of `_STATE_MODULES`. `package_directory` defaults to the installed package."""
    root = package_directory or Path(str(resources.files("wearable")))
    checksum = 0
    for path in sorted(root.rglob("*.py")):
        module_name = ".".join(("wearable", *path.relative_to(root).with_suffix("").parts))
        if _is_state_module(module_name):
            checksum = zlib.crc32(f"{module_name}\n{path.read_text('utf-8')}".encode(), checksum)
    return checksum


def take_snapshot(engine: GuidanceEngine, get_duration_s: DurationFunction) -> Any:
    """Return the state of `engine` as JSON values, with a placeholder for `get_duration_s`.

    Raises TypeError if `engine` holds an unsupported type.
    """
    return _SnapshotEncoder(get_duration_s).encode_value(engine)


def restore_snapshot(snapshot: Any, get_duration_s: DurationFunction) -> GuidanceEngine:
    engine = _SnapshotDecoder(get_duration_s).decode_value(snapshot)
    if not isinstance(engine, GuidanceEngine):
        raise ValueError(f"the snapshot holds a {type(engine).__name__}, not a GuidanceEngine")
    return engine


class _SnapshotEncoder:
    def __init__(self, get_duration_s: DurationFunction) -> None:
        self._get_duration_s = get_duration_s
        self._reference_indices: dict[int, int] = {}
        """For the `id` of each object that can be shared, the order in which it was first visited."""

    def encode_value(self, value: Any) -> Any:
        value_type = type(value)
        if value_type in _JSON_SCALAR_TYPES:
            return value
        if value_type in (tuple, frozenset):
            return [value_type.__name__, *map(self.encode_value, value)]
        if isinstance(value, np.generic):
            return ["scalar", value.dtype.str, value.item()]
        if isinstance(value, Enum):
            return ["enum", _get_qualified_name(value_type), value.value]
        if value is self._get_duration_s:
            return ["duration_function"]
        if id(value) in self._reference_indices:
            return ["reference", self._reference_indices[id(value)]]
        self._reference_indices[id(value)] = len(self._reference_indices)
        return self._encode_shareable(value)

    def _encode_shareable(self, value: Any) -> list[Any]:
        value_type = type(value)
        if value_type in (list, set):
            return [value_type.__name__, *map(self.encode_value, value)]
        if value_type is deque:
            return ["deque", value.maxlen, *map(self.encode_value, value)]
        if value_type is dict:
            return ["dict", *([self.encode_value(key), self.encode_value(item)] for key, item in value.items())]
        if value_type is np.ndarray:
            return ["array", *encode_array(value)]
        if value_type is itertools.count:
            return ["count", int(repr(value).removeprefix("count(").removesuffix(")"))]
        class_name = _get_qualified_name(value_type)
        if isinstance(value, msgspec.Struct):
            return ["struct", class_name, msgspec.to_builtins(value)]
        attribute_names = getattr(value_type, "__slots__", None) or vars(value)
        return ["object", class_name, {name: self.encode_value(getattr(value, name)) for name in attribute_names}]


class _SnapshotDecoder:
    def __init__(self, get_duration_s: DurationFunction) -> None:
        self._get_duration_s = get_duration_s
        self._references: list[Any] = []

    def decode_value(self, node: Any) -> Any:
        if type(node) in _JSON_SCALAR_TYPES:
            return node
        match node:
            case ["tuple", *items]:
                return tuple(map(self.decode_value, items))
            case ["frozenset", *items]:
                return frozenset(map(self.decode_value, items))
            case ["scalar", dtype, number]:
                return np.dtype(dtype).type(number)
            case ["enum", class_name, member_value] if issubclass(_resolve_class(class_name), Enum):
                return _resolve_class(class_name)(member_value)
            case ["duration_function"]:
                return self._get_duration_s
            case ["reference", index]:
                return self._references[index]
            case ["array", dtype, shape, data]:
                return self._add_reference(decode_array((dtype, shape, data)))
            case ["count", start]:
                return self._add_reference(itertools.count(start))
            case ["struct", class_name, fields]:
                return self._add_reference(msgspec.convert(fields, _resolve_class(class_name)))
        return self._decode_container(node)

    def _decode_container(self, node: Any) -> Any:
        """A container is registered before its contents are decoded, because they can refer back to it."""
        match node:
            case ["list", *items]:
                container = self._add_reference([])
                container.extend(map(self.decode_value, items))
            case ["set", *items]:
                container = self._add_reference(set())
                container.update(map(self.decode_value, items))
            case ["deque", max_length, *items]:
                container = self._add_reference(deque(maxlen=max_length))
                container.extend(map(self.decode_value, items))
            case ["dict", *pairs]:
                container = self._add_reference({})
                container.update((self.decode_value(key), self.decode_value(item)) for key, item in pairs)
            case ["object", class_name, attributes]:
                container = self._add_reference(object.__new__(_resolve_class(class_name)))
                for name, item in attributes.items():
                    object.__setattr__(container, name, self.decode_value(item))
            case _:
                raise ValueError("the snapshot has an unknown type tag")
        return container

    def _add_reference(self, value: Any) -> Any:
        self._references.append(value)
        return value


def _is_state_module(module_name: str) -> bool:
    return any(f"{module_name}.".startswith(f"{name}.") for name in _STATE_MODULES)


def _get_qualified_name(value_type: type) -> str:
    qualified_name = f"{value_type.__module__}:{value_type.__name__}"
    if not _is_state_module(value_type.__module__):
        raise TypeError(f"a snapshot cannot hold {qualified_name}")
    return qualified_name


def _resolve_class(qualified_name: str) -> Any:
    module_name, _, class_name = qualified_name.partition(":")
    value_type = vars(sys.modules[module_name])[class_name]
    if not isinstance(value_type, type) or _get_qualified_name(value_type) != qualified_name:
        raise ValueError(f"{qualified_name} is not a guidance class")
    return value_type
