"""Image quality checks: whether the camera delivers a usable, live image."""
