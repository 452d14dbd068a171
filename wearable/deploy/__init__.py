"""Atomic model deployment with a self-test and rollback, so that a device always holds a working model."""
