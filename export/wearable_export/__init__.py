"""Export checkpoints to the ONNX files that the device runs. Requires the `train` extra."""

import wearable_models  # noqa: F401  (it disables Ultralytics' network access)
