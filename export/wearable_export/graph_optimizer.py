"""Rewrite the INT8 operators that onnxruntime runs slowly. The outputs stay bit-identical.

Each rewrite reshapes in NHWC, onnxruntime's internal layout, so that its own optimiser cancels the added transposes.
"""

from collections.abc import MutableSequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

_STEM_PACKING_PX = 4
"""The stem convolution reads this many horizontally adjacent pixels as the channels of one cell."""
_NCHW_TO_NHWC = (0, 2, 3, 1)
_NHWC_TO_NCHW = (0, 3, 1, 2)


def optimize_int8_graph(graph: onnx.GraphProto) -> None:
    """Rewrite a quantised (QDQ) detector graph in place."""
    editor = _GraphEditor(graph)
    _remove_input_quantization(editor)
    _pack_stem_pixels(editor)
    for resize in editor.find_nodes("Resize"):
        if _is_nearest_doubling(editor, resize):
            _replace_resize_with_tile(editor, resize)
    del graph.value_info[:]


class _GraphEditor:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._nodes: MutableSequence[onnx.NodeProto] = graph.node

    def find_nodes(self, op_type: str) -> list[onnx.NodeProto]:
        return [node for node in self._nodes if node.op_type == op_type]

    def get_producer(self, tensor_name: str) -> onnx.NodeProto:
        return next(node for node in self._nodes if tensor_name in node.output)

    def get_consumer(self, producer: onnx.NodeProto) -> onnx.NodeProto:
        return next(node for node in self._nodes if producer.output[0] in node.input)

    def get_initializer(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(next(tensor for tensor in self._graph.initializer if tensor.name == name))

    def find_constant(self, name: str) -> NDArray[Any] | None:
        """Return the value of an initializer or of a Constant node's output, or None for a computed tensor."""
        tensors = [tensor for tensor in self._graph.initializer if tensor.name == name]
        tensors += [node.attribute[0].t for node in self.find_nodes("Constant") if name in node.output]
        return numpy_helper.to_array(tensors[0]) if tensors else None

    def set_initializer(self, name: str, value: NDArray[Any]) -> None:
        existing = next((tensor for tensor in self._graph.initializer if tensor.name == name), None)
        tensor = existing or self._graph.initializer.add()
        tensor.CopyFrom(numpy_helper.from_array(value, name))

    def insert_after(self, node: onnx.NodeProto, *operators: tuple[str, tuple[int, ...]]) -> None:
        """Insert `operators`, each an op type with its constant argument, between `node` and its consumers."""
        first_index = list(self._nodes).index(node) + 1
        output_name = node.output[0]
        tensor_names = [f"{output_name}/{index}" for index in range(len(operators))] + [output_name]
        node.output[0] = tensor_names[0]
        for index, (op_type, constant) in enumerate(operators):
            source, result = tensor_names[index : index + 2]
            if op_type == "Transpose":
                inserted = helper.make_node(op_type, [source], [result], perm=constant)
            else:
                self.set_initializer(f"{source}/constant", np.array(constant, np.int64))
                inserted = helper.make_node(op_type, [source, f"{source}/constant"], [result])
            self._nodes.insert(first_index + index, inserted)

    def replace_with_identity(self, first: onnx.NodeProto, second: onnx.NodeProto) -> onnx.NodeProto:
        """Replace two consecutive nodes with one Identity node, and return that."""
        first.CopyFrom(helper.make_node("Identity", first.input[:1], second.output))
        self._nodes.remove(second)
        return first


def _remove_input_quantization(editor: _GraphEditor) -> None:
    """Casting uint8 to float and quantising it with a scale of 1 is the identity."""
    cast = editor.find_nodes("Cast")[0]
    editor.replace_with_identity(cast, editor.get_consumer(cast))


def _pack_stem_pixels(editor: _GraphEditor) -> None:
    """Widen the stem's input. Its three channels fill no SIMD register, and take a sixth of the network's time."""
    stem = editor.find_nodes("Conv")[0]
    input_dequantize, weight_dequantize, bias_dequantize = map(editor.get_producer, stem.input)
    weight = editor.get_initializer(weight_dequantize.input[0])
    out_channels, in_channels, kernel_height, kernel_width = weight.shape
    attributes = {attribute.name: attribute.ints for attribute in stem.attribute}
    left_padding = attributes["pads"][1]
    outputs_per_cell = _STEM_PACKING_PX // 2  # the stem's stride is 2
    cells_before = 1 if left_padding > 0 else 0
    cells_after = 1 if kernel_width - left_padding > 2 else 0
    packed_width = cells_before + 1 + cells_after
    shifted_weights = np.zeros(
        (outputs_per_cell, out_channels, in_channels, kernel_height, packed_width * _STEM_PACKING_PX), weight.dtype
    )
    for output_index in range(outputs_per_cell):
        start = cells_before * _STEM_PACKING_PX + 2 * output_index - left_padding
        shifted_weights[output_index, ..., start : start + kernel_width] = weight
    filter_count = outputs_per_cell * out_channels
    packed_weight = (
        shifted_weights.reshape(filter_count, in_channels, kernel_height, packed_width, _STEM_PACKING_PX)
        .transpose(0, 4, 1, 2, 3)
        .reshape(filter_count, -1, kernel_height, packed_width)
    )
    editor.set_initializer(weight_dequantize.input[0], packed_weight)
    for name in (*weight_dequantize.input[1:], *bias_dequantize.input):
        editor.set_initializer(name, np.tile(editor.get_initializer(name), outputs_per_cell))
    attributes["kernel_shape"][1] = packed_width
    attributes["strides"][1] = 1
    attributes["pads"][1] = cells_before
    attributes["pads"][3] = cells_after
    for node, channel_count in (
        (editor.get_producer(input_dequantize.input[0]), in_channels * _STEM_PACKING_PX),
        (editor.get_consumer(stem), out_channels),
    ):
        editor.insert_after(
            node, ("Transpose", _NCHW_TO_NHWC), ("Reshape", (0, 0, -1, channel_count)), ("Transpose", _NHWC_TO_NCHW)
        )


def _is_nearest_doubling(editor: _GraphEditor, resize: onnx.NodeProto) -> bool:
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in resize.attribute}
    scales = editor.find_constant(resize.input[2]) if len(resize.input) == 3 else None
    return (
        scales is not None
        and scales.tolist() == [1, 1, 2, 2]
        and attributes.get("mode", b"nearest") == b"nearest"
        and attributes.get("coordinate_transformation_mode") == b"asymmetric"
        and attributes.get("nearest_mode") == b"floor"
    )


def _replace_resize_with_tile(editor: _GraphEditor, resize: onnx.NodeProto) -> None:
    """Nearest-neighbour 2x upsampling repeats each cell and each row. Tile copies blocks, but Resize single bytes."""
    dequantize = editor.get_producer(resize.input[0])
    quantize = editor.get_consumer(resize)
    if dequantize.input[1:] != quantize.input[1:]:
        return
    resize.input[0] = dequantize.input[0]
    editor.insert_after(
        editor.replace_with_identity(resize, quantize),
        ("Transpose", _NCHW_TO_NHWC),
        ("Unsqueeze", (2, 4)),
        ("Tile", (1, 1, 2, 1, 2, 1)),
        # In Reshape, 0 keeps the input's size on that axis, so no node depends on the image size.
        ("Reshape", (0, 0, 0, -1, 1, 0)),
        ("Reshape", (0, -1, 1, 0, 1, 0)),
        ("Squeeze", (2, 4)),
        ("Transpose", _NHWC_TO_NCHW),
    )
