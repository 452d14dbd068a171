"""Live cameras, and the choice of a frame source from the settings."""
