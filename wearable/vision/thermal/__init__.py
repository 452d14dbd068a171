"""Conversion of thermal frames to the input of a thermal model."""

from wearable.vision.thermal.conversion import thermal_picture

__all__ = ["thermal_picture"]
