"""Training on Dask: the graph, starting clusters, and state held by workers."""
