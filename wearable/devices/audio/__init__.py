"""Audio output: a supervised playback process, and the sound server's sink behind it."""
