"""The routes under /v1, and those of health and of the web page's examples."""
