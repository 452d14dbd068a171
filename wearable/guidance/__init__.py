"""Observations and the time in, cues out. Pure: no clock, threads, OpenCV or I/O."""
