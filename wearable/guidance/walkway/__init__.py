"""Warnings of fixed hazards in the path, and the state of the wearer, from free-space profiles."""
