"""The released exports, signatures, flags, settings and routes may be added to, and nothing else."""

import copy
import importlib
import json

import pytest

from tests.fixtures.interface import describe_interface
from tests.support.processes import ROOT

pytest_plugins = ["tests.support.servers"]

RELEASED = json.loads((ROOT / "tests" / "fixtures" / "0.1.0" / "interface.json").read_text())


def breaks(released, present, path=""):
    """What a program written against `released` could trip over."""
    if isinstance(present, dict) and "anyOf" in present:  # a type that has become one of several
        found = [breaks(released, present | option | {"anyOf": None}, path) for option in present["anyOf"] or []]
        if found and not all(found) and "anyOf" not in released:
            return []
    if isinstance(released, dict) and isinstance(present, dict):
        if "anyOf" in released and "anyOf" not in present:
            return [f"{path} is no longer one of several types"]
        if "maximum" in present and present["maximum"] == released.get("exclusiveMaximum"):  # it takes one more value
            present = {"exclusiveMaximum" if key == "maximum" else key: value for key, value in present.items()}
        demanded = [key for key in present.keys() - released.keys() if _is_demand(key, present[key], path)]
        return [f"{path}/{key} is new and required" for key in demanded] + [
            fault
            for key, value in released.items()
            for fault in (breaks(value, present[key], f"{path}/{key}") if key in present else [f"{path}/{key} is gone"])
        ]
    if isinstance(released, list) and isinstance(present, list):
        if path.endswith("/required") and "/requestBody/" in path:
            return [f"{path} now holds {name}" for name in present if name not in released]
        lost = [item for item in released if all(breaks(item, other, f"{path}/*") for other in present)]
        demanded = [
            item["name"]
            for item in present
            if path.endswith("/parameters") and item.get("required") and all(breaks(it, item) for it in released)
        ]
        return [f"{path} lost {str(item)[:200]}" for item in lost] + [f"{path} requires {name}" for name in demanded]
    return [] if released == present else [f"{path} was {released!r}, and is {present!r}"]


def _is_demand(key, value, path):
    if path.endswith("/parameters") or path.rpartition("/")[0] == "/commands":
        return value.get("required")
    limits = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "maxLength", "maxItems", "pattern", "enum"}
    return "/responses/" not in path and not path.endswith("/properties") and key in limits | {"required"} and value


def test_nothing_released_has_changed(server):
    present = json.loads(json.dumps(describe_interface(server.http.get("/openapi.json").json())))
    assert breaks(RELEASED, present) == []


JOB = "routes|/v1/jobs|post|requestBody|content|application/json|schema"


@pytest.mark.parametrize(
    ("path", "value", "is_break"),
    [
        ("python|load_model", None, True),
        ("python|KMDRClassifier|members|__init__|parameters|C|default", "2.0", True),
        ("python|Client|members|submit|parameters|task|position", 3, True),
        ("python|Client|members|submit|parameters|owner", {"required": True}, True),
        ("python|Client|members|submit|parameters|owner", {"default": "None"}, False),
        ("commands|train|--refine", None, True),
        ("commands|train|--owner", {"required": True}, True),
        ("commands|predict|--output|choices", ["labels", "scores"], True),
        ("commands|predict|--output|choices", ["labels", "scores", "probabilities", "table"], False),
        ("settings|port", "80", True),
        ("routes|/v1/cluster", None, True),
        (f"{JOB}|required", ["dataset_id", "owner"], True),
        (f"{JOB}|properties|dataset_id|maxLength", 5, True),
        (f"{JOB}|properties|dataset_id", {"anyOf": [{"type": "string"}, {"type": "null"}]}, False),
        (f"{JOB}|properties|dataset_id", {"anyOf": [{"type": "integer"}, {"type": "null"}]}, True),
        (f"{JOB}|properties|owner", {"type": "string", "maxLength": 5}, False),
    ],
)
def test_a_break_is_told_from_an_addition(path, value, is_break):
    node = changed = copy.deepcopy(RELEASED)
    *parents, key = path.split("|")
    for parent in parents:
        node = node[parent]
    if value is None:
        del node[key]
    else:
        node[key] = value
    assert bool(breaks(RELEASED, changed)) == is_break


def test_an_upper_bound_may_come_to_include_itself_and_nothing_else():
    assert not breaks({"exclusiveMaximum": 1}, {"maximum": 1})
    assert breaks({"exclusiveMaximum": 1}, {"maximum": 0.5}) and breaks({"maximum": 1}, {"exclusiveMaximum": 1})


@pytest.mark.parametrize(
    "path",
    [
        "api.server.running",
        "backends.get_backend",
        "backends.has_gpu",
        "cli.main",
        "client.ServiceError",
        "cluster.local.dask_setup",
        "service.settings.Settings",
    ],
)
def test_paths_that_the_manual_and_the_notebooks_gave_still_import(path):
    module, _, name = path.rpartition(".")
    assert getattr(importlib.import_module(f"kmdr_service.{module}"), name).__name__ == name
