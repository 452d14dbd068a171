"""Benchmarks of the roadside controller, with simulated pedestrians and cameras."""
