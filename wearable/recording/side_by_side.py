"""The newest frames of two cameras composed into one image, with the visible camera on the left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from wearable.messages import CameraModality, Hazard, ImageArray, Signal

PANEL_WIDTH_PX = 640
PANEL_HEIGHT_PX = 480
MAX_PANEL_AGE_S = 1.0
"""A camera without a newer frame is shown black."""


@dataclass(frozen=True)
class _Panel:
    """One camera's resized frame, with its hazards and signals in the pixels of the composed image."""

    t: float
    left_px: int
    image: ImageArray
    hazards: list[Hazard]
    signals: list[Signal]


class SideBySideView:
    def __init__(self) -> None:
        self._panels: dict[CameraModality, _Panel] = {}

    def compose_frame(
        self, camera: CameraModality, t: float, image: ImageArray, hazards: Sequence[Hazard], signals: Sequence[Signal]
    ) -> tuple[ImageArray, list[Hazard], list[Signal]]:
        """Replace the panel of `camera`. Return the composed image, and both panels' hazards and signals in it."""
        self._panels[camera] = _make_panel(camera, t, image, hazards, signals)
        composed_image = np.zeros((PANEL_HEIGHT_PX, 2 * PANEL_WIDTH_PX, 3), np.uint8)
        composed_hazards = []
        composed_signals = []
        for panel in self._panels.values():
            if t - panel.t < MAX_PANEL_AGE_S:
                height, width = panel.image.shape[:2]
                composed_image[:height, panel.left_px : panel.left_px + width] = panel.image
                composed_hazards += panel.hazards
                composed_signals += panel.signals
        return composed_image, composed_hazards, composed_signals


def _make_panel(
    camera: CameraModality, t: float, image: ImageArray, hazards: Sequence[Hazard], signals: Sequence[Signal]
) -> _Panel:
    left_px = PANEL_WIDTH_PX if camera == "thermal" else 0
    height, width = image.shape[:2]
    scale = min(PANEL_WIDTH_PX / width, PANEL_HEIGHT_PX / height)
    box_offset = (left_px, 0, left_px, 0)
    return _Panel(
        t=t,
        left_px=left_px,
        image=cv2.resize(image, (max(int(width * scale), 1), max(int(height * scale), 1))),
        hazards=[
            replace(hazard, box=tuple(np.multiply(hazard.box, scale) + box_offset)) for hazard in hazards if hazard.box
        ],
        signals=[
            replace(signal, x=left_px + signal.x * scale, y=signal.y * scale, size_px=signal.size_px * scale)
            for signal in signals
        ],
    )
