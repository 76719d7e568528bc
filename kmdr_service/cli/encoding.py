"""Text in a locale that says ASCII, as in many containers and cron jobs. There, the bytes are in practice UTF-8."""

import codecs
import io
import re
import sys

_UNDECODED = re.compile("[\udc80-\udcff]+")  # how Python keeps the bytes of an argument that the locale cannot decode


def decoded(text: str) -> str:
    """An argument, or a message that quotes one, as the user typed it. A path must stay as it is to be opened."""
    return _UNDECODED.sub(lambda run: run[0].encode(errors="surrogateescape").decode(errors="replace"), text)


def prepare_streams() -> None:
    """A character that stdout or stderr cannot show must not end the command."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_ascii = codecs.lookup(stream.encoding).name == "ascii"
            stream.reconfigure(encoding="utf-8" if is_ascii else stream.encoding, errors="backslashreplace")
