"""Hazard sources, warning levels and the announcement of hazards."""
