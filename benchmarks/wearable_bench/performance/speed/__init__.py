"""`wearable bench speed`.

It runs on a device. Only `baseline_factory`, `runtimes` and `scoring` need the training libraries.
"""
