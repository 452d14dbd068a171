"""The wrapper around onnxruntime that every network uses. Inputs and outputs are passed by tensor name."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import onnxruntime

from wearable.config import CPU_PROVIDER
from wearable.errors import UserError
from wearable.messages import FloatArray, ImageArray

_FATAL_LOG_SEVERITY = 4


@cache
def _register_shared_allocator() -> None:
    allocator_type = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory_info = onnxruntime.OrtMemoryInfo("Cpu", allocator_type, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory_info, None)


def _make_session_options(thread_count: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = _FATAL_LOG_SEVERITY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # One memory arena for all sessions, with no memory pattern planning, saves 15 MB and is no slower.
    _register_shared_allocator()
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False
    return options


class OnnxSession:
    def __init__(self, model_bytes: bytes, name: str, thread_count: int = 1, provider: str = CPU_PROVIDER) -> None:
        """Load a serialised ONNX model. `name` identifies it in error messages."""
        self._name = name
        available_providers = onnxruntime.get_available_providers()
        if provider not in available_providers:
            raise UserError(f"This onnxruntime has no provider {provider}. Use {' or '.join(available_providers)}.")
        options = _make_session_options(thread_count)
        try:
            self._session = onnxruntime.InferenceSession(model_bytes, options, providers=[provider])
        except Exception as error:  # onnxruntime's exceptions have no narrower base class.
            raise UserError(f"{name} is damaged or is not an ONNX model. Make one with wearable export.") from error
        # onnxruntime silently falls back to the CPU, which may be far too slow.
        if provider not in self._session.get_providers():
            raise UserError(f"{provider} could not start. Check its drivers, or use {CPU_PROVIDER}.")
        self._session.disable_fallback()
        self._session._model_bytes = None  # onnxruntime keeps this copy of the file only for that fallback.

    def get_metadata(self, key: str) -> str:
        """Return a custom metadata value, or an empty string if the model has none for `key`."""
        return str(self._session.get_modelmeta().custom_metadata_map.get(key, ""))

    def run_inference(self, inputs: Mapping[str, ImageArray], output_names: Sequence[str]) -> dict[str, FloatArray]:
        return dict(zip(output_names, self._session.run(output_names, inputs), strict=True))

    def validate_outputs(
        self, inputs: Mapping[str, ImageArray], expected_shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        """Run once and check the named outputs, so that an unusable model fails at start-up instead of silently."""
        problem = f"Model {self._name} does not give the outputs that it describes"
        remedy = "Export it again."
        try:
            outputs = self.run_inference(inputs, list(expected_shapes))
        except Exception as error:  # onnxruntime's exceptions have no narrower base class.
            raise UserError(f"{problem}: it cannot compute {', '.join(expected_shapes)}. {remedy}") from error
        for name, output in outputs.items():
            if output.shape != expected_shapes[name]:
                raise UserError(f"{problem}: {name} has shape {output.shape}, not {expected_shapes[name]}. {remedy}")
            if not np.isfinite(output).all():
                raise UserError(f"{problem}: {name} contains NaN or infinity. {remedy}")
