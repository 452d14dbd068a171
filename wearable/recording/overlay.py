"""Hazards, signals and captions drawn over a frame, for a sighted helper or a developer."""

from collections.abc import Sequence

import cv2

from wearable.messages import Hazard, ImageArray, Signal, WarningLevel

BgrColour = tuple[int, int, int]
_LEVEL_COLOURS = {
    WarningLevel.NONE: (190, 190, 190),
    WarningLevel.NOTICE: (0, 200, 255),
    WarningLevel.URGENT: (60, 60, 255),
}
_LEVEL_THICKNESS_PX = {WarningLevel.NONE: 1, WarningLevel.NOTICE: 2, WarningLevel.URGENT: 3}
_SIGNAL_COLOUR = (255, 220, 120)
_WHITE = (255, 255, 255)
_BLACK = (0, 0, 0)


def annotate_frame(
    image: ImageArray, hazards: Sequence[Hazard], signals: Sequence[Signal], t: float, caption: str, banner: str
) -> ImageArray:
    """Return an annotated copy of `image`, with the time and `banner` at the top and `caption` at the bottom."""
    image = image.copy()
    for hazard in sorted(hazards, key=lambda hazard: hazard.level):
        _draw_hazard(image, hazard)
    for signal in signals:
        if signal.lamp != "unknown":
            _draw_signal(image, signal)
    draw_text(image, f"{t:.1f} s  {banner}", 4, 0, 0.45, _WHITE)
    if caption:
        draw_text(image, caption, 4, image.shape[0] - 10, 0.65, _WHITE)
    return image


def draw_text(image: ImageArray, text: str, x: int, y: int, scale: float, colour: BgrColour) -> None:
    """Draw ASCII `text` on black, in place. Its baseline starts at (`x`, `y`), moved as needed to stay in the image."""
    (width, height), descent = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    x = max(min(x, image.shape[1] - width), 0)
    y = max(y, height + 4)
    cv2.rectangle(image, (x - 1, y - height - 1), (x + width, y + descent), _BLACK, cv2.FILLED)
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 1, cv2.LINE_AA)


def _draw_hazard(image: ImageArray, hazard: Hazard) -> None:
    if hazard.box is None:
        return
    x1, y1, x2, y2 = map(round, hazard.box)
    colour = _LEVEL_COLOURS[hazard.level]
    cv2.rectangle(image, (x1, y1), (x2, y2), colour, _LEVEL_THICKNESS_PX[hazard.level])
    if hazard.level == WarningLevel.NONE:
        draw_text(image, f"{hazard.distance_m:.0f} m", x1, y1 - 3, 0.35, colour)
        return
    text = f"{hazard.level.name.lower()}: {hazard.label} {hazard.distance_m:.0f} m"
    if hazard.ttc_s is not None:
        text += f", {hazard.ttc_s:.1f} s"
    draw_text(image, text, x1, y1 - 3, 0.45, colour)


def _draw_signal(image: ImageArray, signal: Signal) -> None:
    x = round(signal.x)
    y = round(signal.y)
    half_side = round(0.65 * signal.size_px)
    cv2.rectangle(image, (x - half_side, y - half_side), (x + half_side, y + half_side), _SIGNAL_COLOUR, 1)
    draw_text(image, signal.lamp.replace("dont_", "don't "), x - half_side, y - half_side - 4, 0.45, _SIGNAL_COLOUR)
