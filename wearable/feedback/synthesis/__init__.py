"""Offline text-to-speech for building voice packs."""
