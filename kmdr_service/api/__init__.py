"""The REST routes and the web page."""
