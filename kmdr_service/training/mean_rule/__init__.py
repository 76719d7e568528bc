"""The kernel mean decision rule: the mean of SVMs that are solved on random sub-samples."""
