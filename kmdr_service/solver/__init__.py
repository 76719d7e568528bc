"""Solves the QPs of `backends.qp`, through `solve.solve`. It knows nothing of labels, files or reports."""
