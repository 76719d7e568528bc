"""The files, functions and classes that the architecture page names exist."""

import re

from tests.support.processes import ROOT

# `folder/`, `file.py` or `file.py:Class.method`
MENTION = re.compile(r"`([\w./]+(?:/|\.(?:py|cuh?|js)))(?::([\w.]+))?`")


def exists(path, dotted_name):
    target = ROOT / path if path.startswith(("tests/", "kmdr_service/")) else ROOT / "kmdr_service" / path
    if not (dotted_name and target.is_file()):
        return target.exists()
    source = target.read_text(encoding="utf-8")
    definition = r"(?m)^(?: *(?:async )?def |class |__device__ .* )?{}\b"
    return all(re.search(definition.format(name), source) for name in dotted_name.split("."))


def missing(text):
    return [found[0].strip("`") for found in MENTION.finditer(text) if not exists(*found.groups())]


def test_the_architecture_page_names_only_what_exists():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    assert MENTION.search(text)
    assert missing(text) == []


def test_a_missing_folder_file_or_name_is_found():
    gone = ["nowhere/", "tests/nothing.py", "errors.py:Nobody", "api/bodies.py:Upload.nothing"]
    assert missing(" ".join(f"`{name}`" for name in ["api/", "service/store.py:Store.execute", *gone])) == gone
