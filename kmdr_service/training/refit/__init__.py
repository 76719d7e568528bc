"""`max_vectors`: the mean rule picks the support vectors, and all rows set their coefficients."""
