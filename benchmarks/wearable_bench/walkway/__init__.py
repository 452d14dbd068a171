"""Benchmarks of walkway warnings, on real clips and on rendered walks."""
