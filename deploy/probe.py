"""A container's health check: `probe.py PORT PATH` succeeds if that page on loopback answers 200."""

import sys
from http.client import HTTPConnection

port, path = sys.argv[1:]
connection = HTTPConnection("127.0.0.1", int(port), timeout=4)
try:
    connection.request("GET", path)
    status = connection.getresponse().status
except OSError as error:
    sys.exit(f"{path}: {error}")
sys.exit(0 if status == 200 else f"{path}: status {status}")
