"""Pure geometry: no clock, threads, OpenCV or I/O."""
