"""The `kmdr train` command that gives the model of `auto` again, ready to be pasted into a shell."""

import argparse
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kmdr_service.cli.console import printable
from kmdr_service.cli.options import ALIASES, flag, given_values, spell
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.training.params import Params

MOST_WEIGHT_CHARACTERS = 400


def describe_again(arguments: argparse.Namespace, report: Mapping[str, Any]) -> str:
    """`arguments` are those of the command that trained the model."""
    model = arguments.model_file or Path("model.kmdr")
    words = ["kmdr", "train", _path(arguments.data), "-o", _path(model.with_stem(model.stem + "-again"))]
    for name in [*ColumnOptions.model_fields, "test_fraction", "server"]:
        given = getattr(arguments, name, None)
        words += [word for it in (given if isinstance(given, list) else [given]) for word in _option(name, it)]
    params = report["auto"]["params"] | {"random_state": report["params"]["random_state"]}
    if _can_be_typed(params):
        words += _option("task", None if report["task"] == "classification" else report["task"])
        words += [word for name, value in params.items() for word in _option(name, value)]
        title = "The same model again, without the search"
    else:
        words += ["--like", _path(model)]
        title = "The same model again, without the search; --like takes the parameters and feature weights from a model"
        title += "" if arguments.model_file else f", so first keep this one with -o {model}"
    return f"{title}:\n  {' '.join(map(_quoted, words))}"


def _can_be_typed(params: Mapping[str, Any]) -> bool:
    """Whether the weights are few, and their names come back as they are from an option's text."""
    weights = params.get("feature_weights") or []
    if len(text := spell(weights)) > MOST_WEIGHT_CHARACTERS:
        return False
    read = given_values(argparse.Namespace(feature_weights=[text]), Params)["feature_weights"]
    return not isinstance(weights, dict) or list(read) == list(weights)


def _option(name: str, value: Any) -> Iterator[str]:
    option = next((alias for alias in ALIASES.get(name, []) if alias.startswith("--")), flag(name))
    if isinstance(value, bool) and name != "positive_label":
        yield option if value else flag(f"no_{name}")
    elif value is not None:
        text = spell(value)
        yield from [f"{option}={text}"] if text.startswith("-") else [option, text]


def _path(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _quoted(word: str) -> str:
    if printable(word) == word:
        return shlex.quote(word)
    return "$'" + printable(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"  # a tab, say, as the shell spells it
