import wearable_models  # noqa: F401  (it must set the OpenMP wait policy before a test module imports torch)
