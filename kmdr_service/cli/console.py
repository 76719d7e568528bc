"""Messages and progress, on stderr."""

import re
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, Self

from tqdm import tqdm

from kmdr_service.cli.encoding import decoded
from kmdr_service.cli.options import flag
from kmdr_service.data.chunks import Chunk
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.training.params import Params

QUIET_SECONDS = 0.5  # quicker work shows no bar
REDRAW_SECONDS = 0.1
TICK_SECONDS = 1.0  # the bar's clock goes on through a long step
LOG_SECONDS = 10  # between lines of progress where stderr is no terminal
# Labels and names come from users' files, so control characters in them must not reach the terminal.
_VISIBLE = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if chr(code) != "\n"}
_OPTION = re.compile(f"`({'|'.join([*Params.model_fields, *ColumnOptions.model_fields, 'keep', 'task'])})`")


def printable(text: str) -> str:
    return decoded(text).translate(_VISIBLE)


def say(message: str) -> None:
    # The layers below name an option as Python and REST spell it: `header_line` is --header-line here.
    message = _OPTION.sub(lambda match: flag(match[1]), message)
    print(printable(message), file=sys.stderr, flush=True)


class ProgressBar:
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
        self._bar = tqdm(
            total=1,
            disable=None,
            leave=False,
            delay=QUIET_SECONDS,
            mininterval=REDRAW_SECONDS,
            miniters=0,
            bar_format=layout,
        )
        self._logged = time.monotonic()
        self._is_over = threading.Event()
        self._clock = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        self._clock.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._clock.join()
        self._bar.close()

    def chunks(self, stage: str, source: DataFile) -> Iterator[Chunk]:
        rows = 0
        for chunk in source.chunks():
            yield chunk
            rows += len(chunk.X)
            self._show(stage, rows / source.n_rows)

    def show_training(self, event: Mapping[str, Any]) -> None:
        rounds = event.get("refinement")
        detail = f" round {rounds[-1]['round']}, violation {rounds[-1]['violation']:.2g}" if rounds else ""
        self._show(event["stage"] + detail, event["fraction"])

    def _tick(self) -> None:
        while not self._is_over.wait(TICK_SECONDS):
            self._bar.update(0)

    def _show(self, text: str, fraction: float) -> None:
        if not self._bar.disable:
            self._bar.set_description_str(text, refresh=False)
            self._bar.n = fraction
            self._bar.update(0)
        elif time.monotonic() - self._logged > LOG_SECONDS:
            self._logged = time.monotonic()
            say(f"{text}: {fraction:.0%}")
