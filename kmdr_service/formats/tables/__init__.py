"""From the cells of any table to features, labels and weights."""
