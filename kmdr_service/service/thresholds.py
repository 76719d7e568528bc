"""A model of two classes with another threshold."""

import dataclasses
from typing import Any

from kmdr_service.errors import InvalidInput
from kmdr_service.model.metrics import at_threshold
from kmdr_service.model.model import Model


def with_threshold(model: Model, threshold: float) -> Model:
    """Its probabilities stay the same.

    Its report has the scores at that threshold, and drops those that it cannot work out.
    """
    if model.classes is None or len(model.classes) != 2 or model.sigmoids is None:
        raise InvalidInput("a threshold is for a model of two classes that was trained with `auto` or `probability`")
    try:
        report = _moved(
            {key: value for key, value in model.report.items() if key not in ("out_of_bag", "refit")}, "test", threshold
        )
        if "auto" in report:
            report["auto"] = _moved(report["auto"], "scores", threshold)
    except (LookupError, TypeError, ValueError):
        report = {}  # an imported model's report holds whatever its file did
    return dataclasses.replace(model, threshold=threshold, report=report)


def _moved(part: dict[str, Any], key: str, threshold: float) -> dict[str, Any]:
    moved = {name: value for name, value in part.items() if name != key}
    if "params" in part:
        moved["params"] = part["params"] | {"threshold": threshold}
    if key in part and (scores := at_threshold(part[key], threshold)):
        moved[key] = scores
    return moved
