"""Generated data to try the product on."""
