"""Detection metrics, `wearable eval` and `wearable explain`."""
