"""From delimited text to rows of cells: separators, quotes, titles and headers."""
