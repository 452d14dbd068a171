import numpy as np

from wearable.vision.inference.session import OnnxSession
from wearable.vision.quality.orientation import INPUT_NAME, OUTPUT_NAME
from wearable_models.orientation import export_network, train_network


def test_trained_network_predicts_applied_quarter_turns(tmp_path):
    bright_top = np.repeat(np.linspace(250, 10, 112).astype(np.uint8)[:, None], 112, axis=1)
    path = tmp_path / "orientation.onnx"
    export_network(train_network([bright_top], step_count=25, seed=0), path)
    views = np.stack([np.rot90(bright_top[24:88, :64], turns) for turns in range(4)])
    outputs = OnnxSession(path.read_bytes(), name="orientation").run_inference({INPUT_NAME: views}, [OUTPUT_NAME])
    assert outputs[OUTPUT_NAME].argmax(axis=1).tolist() == [0, 1, 2, 3]
