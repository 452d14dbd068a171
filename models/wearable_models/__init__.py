"""Network architectures, datasets, training and evaluation. Requires the `train` extra."""

import os
import tempfile
from pathlib import Path

import wearable.io.images  # noqa: F401  (it must bind Pillow's functions before Ultralytics patches them)

# Ultralytics probes the network, posts analytics and installs packages unless these are set before it is imported.
_config_directory = Path(tempfile.gettempdir(), f"wearable-ultralytics-{Path.home().name}")
_config_directory.mkdir(mode=0o700, exist_ok=True)
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="False", YOLO_CONFIG_DIR=str(_config_directory))
os.environ.setdefault("YOLO_VERBOSE", "False")
# Torch's OpenMP threads busy-wait by default. On a loaded machine that made a 15 s export take minutes.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
