"""The REST API: thin routes over `service`."""
