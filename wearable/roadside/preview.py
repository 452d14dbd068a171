"""Renders one frame of each camera with its polygon and detections, as a contact sheet."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from wearable.errors import UserError
from wearable.io.files import atomic_write, wrap_write_errors
from wearable.io.images import encode_image
from wearable.io.outputs import DRAWN_IMAGE_TAG
from wearable.messages import Frame, ImageArray
from wearable.recording.overlay import draw_text
from wearable.roadside.cameras import FrameProcessor, SiteCamera, get_frame_size
from wearable.roadside.groups import MobilityGroup
from wearable.roadside.polygon import contains_point
from wearable.roadside.tracker import get_foot_point
from wearable.vision.inference.detector import Detector
from wearable.vision.preprocessing import resize_long_side

_TILE_SIZE_PX = 800
_WHITE = (255, 255, 255)
_GREY = (130, 130, 130)
_YELLOW = (0, 220, 255)
_GREEN = (90, 255, 90)


def write_preview(
    cameras: Sequence[SiteCamera], detector: Detector, groups: Mapping[str, MobilityGroup], path: Path
) -> list[UserError]:
    """Write the contact sheet even if cameras fail, since it is needed to correct them. Return their errors."""
    tiles = []
    errors = []
    with atomic_write(path) as temporary_path:
        for camera in cameras:
            tile = np.zeros((_TILE_SIZE_PX // 2, _TILE_SIZE_PX, 3), np.uint8)
            summary = "no image"
            try:
                frame = camera.read_first_frame()
                tile, summary = _draw_tile(camera, frame, detector, groups)
                camera.check_polygon_bounds(frame)
            except UserError as error:
                errors.append(error)
            print(caption := f"{camera.label}: {summary}.")
            tiles.append(cv2.copyMakeBorder(tile, 30, 10, 0, 10, cv2.BORDER_CONSTANT))
            draw_text(tiles[-1], caption, 4, 20, 0.55, _WHITE)
        with wrap_write_errors(path):
            temporary_path.write_bytes(encode_image(_arrange_tiles(tiles), path.suffix, DRAWN_IMAGE_TAG))
    print(f"Wrote {path}.")
    return errors


def _draw_tile(
    camera: SiteCamera, frame: Frame, detector: Detector, groups: Mapping[str, MobilityGroup]
) -> tuple[ImageArray, str]:
    observation, image = FrameProcessor(camera.polygon, detector).observe_frame(frame)
    width, height = get_frame_size(frame)
    tile = resize_long_side(image, _TILE_SIZE_PX).copy()
    scale = _TILE_SIZE_PX / max(height, width)

    def to_tile_point(x: float, y: float) -> tuple[int, int]:
        return round(x * scale), round(y * scale)

    grid_step_px = 20 if scale > 2.5 else 50 * math.ceil(1 / scale)
    for x in range(grid_step_px, width, grid_step_px):
        cv2.line(tile, to_tile_point(x, 0), to_tile_point(x, height), _GREY)
        draw_text(tile, str(x), *to_tile_point(x, 0), 0.4, _WHITE)
    for y in range(grid_step_px, height, grid_step_px):
        cv2.line(tile, to_tile_point(0, y), to_tile_point(width, y), _GREY)
        draw_text(tile, str(y), *to_tile_point(0, y), 0.4, _WHITE)
    if camera.polygon:
        cv2.polylines(
            tile,
            [np.array([to_tile_point(*corner) for corner in camera.polygon], np.int32)],
            True,
            _YELLOW,
            2,
            cv2.LINE_AA,
        )
    detections = observation.detections
    inside_count = 0
    for label, box in zip(detections.labels, detections.boxes.tolist(), strict=True):
        if label in groups:
            is_inside = contains_point(camera.polygon, *get_foot_point(box))
            if is_inside:
                inside_count += 1
            cv2.rectangle(tile, to_tile_point(*box[:2]), to_tile_point(*box[2:]), _GREEN)
            cv2.circle(tile, to_tile_point(*get_foot_point(box)), 4, _GREEN, cv2.FILLED)
            draw_text(tile, f"{label}: {'on' if is_inside else 'off'}", *to_tile_point(*box[:2]), 0.4, _GREEN)
    state = f"{inside_count} on the crossing" if camera.polygon else "no polygon yet"
    return tile, f"{width} by {height} pixels, {state}"


def _arrange_tiles(tiles: Sequence[ImageArray]) -> ImageArray:
    height = max(tile.shape[0] for tile in tiles)
    width = max(tile.shape[1] for tile in tiles)
    columns = min(len(tiles), 2)
    sheet = np.zeros((height * math.ceil(len(tiles) / columns), width * columns, 3), np.uint8)
    for index, tile in enumerate(tiles):
        top = height * (index // columns)
        left = width * (index % columns)
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet
