"""ONNX model loading and object detection."""
