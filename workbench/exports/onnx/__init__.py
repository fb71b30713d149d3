"""Writing ONNX models that name ops, and serving such models in ONNX Runtime."""
