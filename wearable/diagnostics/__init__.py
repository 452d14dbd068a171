"""The checks of `wearable doctor`, of a failed service and of a model before its deployment."""
