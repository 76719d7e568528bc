"""From a data set's columns to what the kernel sees. Each step is fitted once, and stored in the model."""
