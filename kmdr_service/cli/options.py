"""Options made from the fields of a pydantic description, which also validates their values."""

import argparse
import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ByteSize
from pydantic.fields import FieldInfo

from kmdr_service.cli.encoding import decoded
from kmdr_service.errors import InvalidInput

ALIASES = {"n_subsamples": ["-k"], "subsample_size": ["-m"], "random_state": ["--seed"]}
METAVARS = {"feature_weights": "{X|NAME=X}", "positive_label": "LABEL"}


def add_options(
    parser: argparse.ArgumentParser,
    title: str,
    description: type[BaseModel],
    *,
    skip: Sequence[str] = (),
    repeatable: Sequence[str] = (),
    negatable: bool = False,
) -> None:
    """An option that is not given stays out of the namespace, so that the description's default applies."""
    group = parser.add_argument_group(title)
    for name, field in description.model_fields.items():
        if name in skip:
            continue
        settings: dict[str, Any] = {"dest": name, "default": argparse.SUPPRESS, "help": _help(field)}
        if field.annotation is bool and not negatable:
            settings["action"] = "store_true"
        elif field.annotation in (bool, bool | None):
            settings["action"] = argparse.BooleanOptionalAction
        else:
            takes_many = name in repeatable or _is_list(field)
            settings["metavar"] = (METAVARS.get(name) or _metavar(field)) + (",..." if takes_many else "")
            settings["action"] = "append" if takes_many else "store"
            settings["type"] = str if settings["metavar"] == "PATH" else decoded
        group.add_argument(*ALIASES.get(name, []), flag(name), **settings)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def given_values(arguments: argparse.Namespace, description: type[BaseModel]) -> dict[str, Any]:
    """The fields that were given, ready to be validated. A repeatable option's value is a list."""
    values = {}
    for name, field in description.model_fields.items():
        if not hasattr(arguments, name):
            continue
        given = getattr(arguments, name)
        if _is_list(field):
            values[name] = _list_or_pairs(name, field, [item for text in given for item in split_list(text)])
        elif isinstance(given, list):
            items = [item for text in given for item in ([text] if "=" in text else split_list(text))]
            values[name] = [_value(name, field, item) for item in items]
        else:
            values[name] = _value(name, field, given)
    return values


def spell_all(values: Mapping[str, Any]) -> str:
    """`name=value ...`, each value spelt as its option takes it."""
    return " ".join(f"{name}={spell(value)}" for name, value in values.items())


def spell(value: Any) -> str:
    if isinstance(value, Mapping):
        return spell([f"{key}={spell(item)}" for key, item in value.items()])
    if isinstance(value, list):
        line = io.StringIO()
        csv.writer(line).writerow(map(spell, value))
        return line.getvalue().removesuffix("\r\n")
    if isinstance(value, ByteSize):
        return value.human_readable()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _value(name: str, field: FieldInfo, text: Any) -> Any:
    kinds = set(_alternatives(field.annotation))
    if text == "none" and type(None) in kinds and str not in kinds:
        return None
    if dict in kinds and text not in kinds:
        return _pairs(split_list(text), f"{name}: expected {_metavar(field)}, not {text!r}")
    return text


def _list_or_pairs(name: str, field: FieldInfo, items: list[str]) -> list[str] | dict[str, str]:
    if dict in _alternatives(field.annotation) and any("=" in item for item in items):
        return _pairs(items, f"{name}: give either numbers alone or NAME=X pairs; a name with a comma goes in quotes")
    return items


def _pairs(items: list[str], refusal: str) -> dict[str, str]:
    """Split at the last equals sign, since a name may hold one."""
    pairs = [item.rpartition("=") for item in items]
    if not all(sign for _, sign, _ in pairs):
        raise InvalidInput(refusal)
    return {key.strip(): item for key, _, item in pairs}


def split_list(text: str) -> list[str]:
    """At commas; an item that holds one goes in double quotes."""
    return next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])


def _alternatives(annotation: Any) -> Iterator[Any]:
    """The types and literal values that an annotation admits."""
    origin = get_origin(annotation)
    if origin is Literal:
        yield from get_args(annotation)
    elif origin in (list, dict):
        yield origin
    elif hasattr(annotation, "__metadata__"):
        yield from _alternatives(annotation.__origin__)
    elif origin is None:
        yield annotation
    else:
        for member in get_args(annotation):
            yield from _alternatives(member)


def _is_list(field: FieldInfo) -> bool:
    return list in _alternatives(field.annotation)


def _metavar(field: FieldInfo) -> str:
    names = {int: "N", float: "X", dict: "LABEL=X,...", list: "NAME", str: "TEXT", ByteSize: "SIZE"}
    kinds = [kind for kind in _alternatives(field.annotation) if kind is not type(None)]
    words = list(dict.fromkeys(kind if isinstance(kind, str) else names.get(kind, "PATH") for kind in kinds))
    return words[0] if len(words) == 1 else "{" + "|".join(words) + "}"


def _help(field: FieldInfo) -> str:
    default = field.get_default(call_default_factory=True)
    has_default = default is not None and default is not False and default != []
    text = " ".join(filter(None, [field.description, f"Default: {spell(default)}." if has_default else None]))
    return text.replace("%", "%%")
