"""argparse, with this command's conventions."""

import argparse
import re
from typing import Any, NoReturn

from kmdr_service.cli.encoding import decoded


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(allow_abbrev=False, **settings)
        # Before Python 3.14, values such as -1e-3, -1,0 and -1=5 are taken for options.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"kmdr: {decoded(message)} (see {self.prog} --help)\n")
