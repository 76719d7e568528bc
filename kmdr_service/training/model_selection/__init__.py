"""Cross-validation, and the grid search on top of it."""
