"""The CPU backend: serial Numba kernels and single-threaded BLAS on one thread pool."""
