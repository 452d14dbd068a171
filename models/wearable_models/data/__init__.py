"""Dataset loading, and the `wearable data` tools that create and describe datasets."""
