"""Benchmarks of processing time and memory."""
