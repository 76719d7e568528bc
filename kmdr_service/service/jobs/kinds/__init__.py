"""The kinds of job. Each module here is named after its kind, and its `WORK` is a subclass of `work.Work`."""

import json
import pkgutil
from importlib import import_module
from typing import Any

from kmdr_service.errors import InvalidInput
from kmdr_service.service.jobs.work import Work
from kmdr_service.service.records import JobRecord

DEFAULT_KIND = "train"  # of a request or a stored record that names none
_NAMES = sorted((module.name for module in pkgutil.iter_modules(__path__)), key=lambda it: (it == DEFAULT_KIND, it))[
    ::-1
]
KINDS: dict[str, type[Work]] = {name: import_module(f"{__name__}.{name}").WORK for name in _NAMES}


def kind_of(fields: Any) -> type[Work]:
    """For a request or a record, as JSON."""
    name = fields.get("kind", DEFAULT_KIND) if isinstance(fields, dict) else DEFAULT_KIND
    if not isinstance(name, str) or name not in KINDS:
        raise InvalidInput(f"a job's kind must be {' or '.join(KINDS)}")
    return KINDS[name]


def parse_record(text: str) -> JobRecord:
    fields = json.loads(text)
    return kind_of(fields).Record.model_validate(fields)
