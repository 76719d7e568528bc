"""A trained model, and prediction with it."""
