"""Detector architectures and their building blocks."""
