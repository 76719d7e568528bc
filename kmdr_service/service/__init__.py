"""The job runner, the store and the resident models."""
