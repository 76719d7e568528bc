"""The CUDA backend: our own kernels, compiled by NVRTC and launched through CuPy."""
