"""A detection in angular coordinates, which do not change when the head turns."""

import math
from dataclasses import dataclass

from wearable.object_classes import ObjectClass


@dataclass(frozen=True, slots=True, kw_only=True)
class AngularDetection:
    """`left` and `right` are azimuths in radians. `top` and `bottom` are tangents of the elevation.

    A `truncated_*` field is True if the image border cuts off that side of the box.
    """

    label: str
    object_class: ObjectClass
    score: float
    box: tuple[float, float, float, float]
    """The original x1, y1, x2, y2 in pixels."""
    left: float
    bottom: float
    right: float
    top: float
    truncated_left: bool
    truncated_top: bool
    truncated_right: bool
    truncated_bottom: bool
    pixel_angle: float
    """The angle that one pixel subtends, in radians."""
    overlap_fraction: float
    """The largest fraction of the box that another detection covers: a sign of occlusion."""

    @property
    def height(self) -> float:
        """The visible height divided by the range."""
        return max(self.top - self.bottom, self.pixel_angle)

    @property
    def width(self) -> float:
        """The visible width divided by the range."""
        return max(2 * math.tan((self.right - self.left) / 2), self.pixel_angle)

    @property
    def has_full_height(self) -> bool:
        return not (self.truncated_top or self.truncated_bottom)

    @property
    def has_full_width(self) -> bool:
        return not (self.truncated_left or self.truncated_right)
