"""What both backends share for sparse rows: their types, the split of their columns, linear sums and rounds."""
