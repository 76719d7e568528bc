"""Training and prediction, written once above the backends."""
