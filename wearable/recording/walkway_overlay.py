"""The walkway mask and a top-down map of the path, drawn over a video frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from wearable.guidance.engine import GuidanceEngine
from wearable.messages import ImageArray
from wearable.recording.overlay import draw_text
from wearable.walkway_messages import ClassMask, MapCell, PathMap, SurfaceClass, WearerState

_CLASS_COLOURS = {
    SurfaceClass.SIDEWALK: (110, 200, 90),
    SurfaceClass.ROAD: (200, 110, 60),
    SurfaceClass.TERRAIN: (90, 170, 170),
    SurfaceClass.STAIRS: (0, 140, 255),
    SurfaceClass.POLE: (0, 255, 255),
    SurfaceClass.OBJECT: (255, 0, 255),
}
"""BGR. The other classes are left untinted, because they fill most of the frame."""
_CELL_COLOURS = {
    MapCell.UNKNOWN: (30, 30, 30),
    MapCell.SIDEWALK: (55, 100, 45),
    MapCell.ROAD: (130, 70, 40),
    MapCell.STAIRS: (0, 140, 255),
    MapCell.DROP: (255, 0, 255),
    MapCell.OVERHEAD: (255, 255, 255),
    MapCell.OBSTACLE: (60, 60, 255),
}
_CLASS_PALETTE = np.array([_CLASS_COLOURS.get(name, (0, 0, 0)) for name in SurfaceClass], np.uint8)
_CELL_PALETTE = np.array([_CELL_COLOURS[cell] for cell in MapCell], np.uint8)
_TINT_OPACITY = 0.25
_MAP_HEIGHT_FRACTION = 0.45
_MARGIN_PX = 20
_WHITE = (255, 255, 255)


@dataclass(frozen=True)
class WalkwayOverlay:
    class_mask: ClassMask
    path_map: PathMap | None
    wearer_state: WearerState


def make_walkway_overlay(class_mask: ClassMask | None, engine: GuidanceEngine) -> WalkwayOverlay | None:
    """Return None for a camera with no mask."""
    return None if class_mask is None else WalkwayOverlay(class_mask, engine.walkway.path_map, engine.wearer_state)


def draw_walkway(image: ImageArray, overlay: WalkwayOverlay) -> ImageArray:
    """Return a copy of `image` tinted by class, with the map at its top right. The wearer is at the map's bottom."""
    height, width = image.shape[:2]
    colours = cv2.resize(_CLASS_PALETTE[overlay.class_mask], (width, height), interpolation=cv2.INTER_NEAREST)
    tinted_image = cv2.addWeighted(image, 1 - _TINT_OPACITY, colours, _TINT_OPACITY, 0)
    result = cv2.copyTo(tinted_image, cv2.cvtColor(colours, cv2.COLOR_BGR2GRAY), image.copy())
    path_map = overlay.path_map
    if path_map is None or min(height, width) < 8 * _MARGIN_PX:
        return result
    map_height = round(min(height, width) * _MAP_HEIGHT_FRACTION)
    map_width = round(map_height * path_map.width_m / path_map.length_m)
    panel = cv2.resize(_CELL_PALETTE[path_map.cells[::-1]], (map_width, map_height), interpolation=cv2.INTER_NEAREST)
    cv2.drawMarker(panel, (map_width // 2, map_height - 6), _WHITE, cv2.MARKER_TRIANGLE_UP, 10)
    cv2.rectangle(panel, (0, 0), (map_width - 1, map_height - 1), _WHITE)
    result[_MARGIN_PX : _MARGIN_PX + map_height, -map_width - 4 : -4] = panel
    state = overlay.wearer_state
    draw_text(result, f"{path_map.length_m:.0f} m", width, _MARGIN_PX - 4, 0.4, _WHITE)
    draw_text(result, f"{state.motion}, {state.location}", width, 2 * _MARGIN_PX + map_height - 4, 0.4, _WHITE)
    return result
