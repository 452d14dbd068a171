"""Converts cues to audio samples and haptic patterns."""
