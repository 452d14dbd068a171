"""Benchmarks of the guidance engine, on simulated or recorded observations."""
