"""Pedestrian signal and crosswalk detection."""
