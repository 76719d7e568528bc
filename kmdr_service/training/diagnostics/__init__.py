"""Judging a fitted model: on which rows, and what to advise."""
