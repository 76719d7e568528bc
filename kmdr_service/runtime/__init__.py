"""Threads, memory and compilation: what the process provides."""
