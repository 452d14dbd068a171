"""`wearable bench scaling`: detects time or memory that grows superlinearly with the input size."""
