"""Models that are loaded on the serving device."""
