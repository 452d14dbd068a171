"""A procedurally rendered night street, for running the pipeline without a camera."""
