"""`python -m kmdr_service` is the `kmdr` command."""

import sys

from kmdr_service.cli import main

if __name__ == "__main__":
    sys.exit(main())
