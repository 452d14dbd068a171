"""Head pose estimation and multi-object tracking in angular coordinates."""
