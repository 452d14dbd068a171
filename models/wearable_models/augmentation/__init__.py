"""Image augmentation: night synthesis, thermal camera variation and copy-paste."""
