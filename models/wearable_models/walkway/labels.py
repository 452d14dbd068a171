"""Partial labels: each pixel has a set of possible classes, since datasets divide a street in different ways."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from wearable.errors import UserError
from wearable.object_classes import ObjectGroup, get_object_class
from wearable.walkway_messages import SurfaceClass

LabelMap = NDArray[np.uint16]
"""(height, width) class sets. Bit i is set if the pixel may belong to `SurfaceClass(i)`."""

CLASS_NAMES = tuple(surface_class.name.lower() for surface_class in SurfaceClass)
ANY_CLASS = (1 << len(SurfaceClass)) - 1
"""The class set of an unlabelled pixel."""
GROUND_CLASSES = (1 << SurfaceClass.STAIRS + 1) - 1
"""Sidewalk, road, terrain and stairs."""
IGNORE_NAME = "ignore"
ALTERNATIVE_SEPARATOR = " or "
_CLASS_BITS = 1 << np.arange(len(SurfaceClass), dtype=np.uint16)
_BACKGROUND_NAME = "background"
_GROUND_NAMES = CLASS_NAMES[: SurfaceClass.STAIRS + 1]
_SYNONYMS = {
    "sidewalk": ("pavement", "footpath", "footway", "floor", "path", "walkway"),
    "road": ("roadway", "street", "crosswalk", "zebra crossing"),
    "terrain": ("grass", "lawn", "soil"),
    "stairs": ("stair", "staircase", "stairway", "step", "steps", "escalator"),
    "structure": ("building", "wall", "fence", "door", "railing"),
    "vegetation": ("tree", "bush", "hedge", "plant"),
    "pole": ("post", "bollard", "lamp post", "street light"),
    "object": ("obstacle", "bench", "bin", "cone", "traffic cone", "fire hydrant"),
    "road_user": ("road user", "vehicle"),
}
_CLASS_BY_NAME = {name: name for name in CLASS_NAMES} | {
    synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms
}


def encode_class_set(class_names: Iterable[str]) -> int:
    return sum(1 << CLASS_NAMES.index(name) for name in set(class_names))


def encode_class_sets(is_possible: NDArray[np.bool_]) -> LabelMap:
    """The inverse of `decode_class_sets`."""
    return np.asarray((is_possible * _CLASS_BITS).sum(axis=-1), np.uint16)


def decode_class_sets(labels: LabelMap) -> NDArray[np.bool_]:
    """Return (..., classes): whether each pixel may belong to each class."""
    return np.asarray((labels[..., None] & _CLASS_BITS) > 0)


def compute_background_set(names: Sequence[str]) -> int:
    """Return the classes that a pixel outside every labelled region may have, in a dataset that labels `names`.

    Only a ground class under its own name is ruled out. A dataset that outlines crosswalks or bollards says nothing
    about other roads or poles, and to rule out an obstacle class would train the network to miss obstacles.
    """
    return ANY_CLASS & ~encode_class_set(name for name in names if name in _GROUND_NAMES)


def parse_class_sets(names: Sequence[str], source: object) -> tuple[int, ...]:
    """Return the class set for each of a dataset's lower-case `names`. `source` names it in the error message."""
    special_sets = {IGNORE_NAME: ANY_CLASS, _BACKGROUND_NAME: compute_background_set(names)}
    return tuple(
        special_sets.get(name.strip("_ "))
        or encode_class_set(_find_class_name(part, source) for part in name.split(ALTERNATIVE_SEPARATOR))
        for name in names
    )


def _find_class_name(name: str, source: object) -> str:
    if name in _CLASS_BY_NAME:
        return _CLASS_BY_NAME[name]
    if get_object_class(name).group is not ObjectGroup.OBSTACLE:
        return "road_user"
    raise UserError(
        f"{source}: '{name}' is not a walkway class. Change it in 'names' to {IGNORE_NAME}, or to one of: "
        f"{', '.join(CLASS_NAMES)}."
    )
