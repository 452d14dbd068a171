"""Detection and announcement of camera and device faults."""
