"""A module for each command of `kmdr`."""
