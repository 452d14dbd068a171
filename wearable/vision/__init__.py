"""Perception: convert frames to observations, which contain no pixels."""
