//! Runs ONNX models on any device.
