"""Roadside controller that extends the pedestrian green phase for slow pedestrians. See docs/roadside.md.

`site_controller` and everything that it imports is pure: no clock, threads or images. Time is an argument.
"""
