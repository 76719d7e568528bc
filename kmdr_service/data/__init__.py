"""A training set in chunks, its statistics, and random draws from it."""
