"""Accuracy benchmarks of the models, the vision pipeline and the voice."""
