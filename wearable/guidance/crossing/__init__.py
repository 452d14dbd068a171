"""Announcement of pedestrian signals and crosswalks."""
