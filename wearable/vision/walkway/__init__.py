"""The walkway from one camera: segmentation, ego-motion, parallax and the free-space profile."""
