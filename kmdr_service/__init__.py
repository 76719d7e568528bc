"""Kernel SVMs for data too big for LIBSVM."""
