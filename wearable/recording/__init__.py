"""The files that a run writes: events, audio, annotated video and the flight log."""
