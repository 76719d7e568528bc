"""From a data set and a plan to a model and its report; `train.train` is the entry point."""
