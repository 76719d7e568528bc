"""Model files: our own, LIBSVM's and ONNX."""
