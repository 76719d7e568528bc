"""What `auto` tried and found, for a person. `--json` has all of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from kmdr_service.cli.options import spell
from kmdr_service.cli.scores import aligned

MAX_IMPORTANCES_SHOWN = 10
_BAR_WIDTH = 30
_LOSSES = {"brier": "Brier loss", "relative_mse": "Relative squared error", "flagged": "Share flagged"}


def describe_trials(auto: Mapping[str, Any]) -> str:
    """The best trial of each kernel and scaling, on the most rows that it reached. For one class, each gamma."""
    tried: Sequence[Mapping[str, Any]] = auto["tried"]
    if not tried:
        return ""
    title, best = f"Tried {len(tried):,} settings", dict[Any, Mapping[str, Any]]()
    if "kernel" in tried[0]["params"]:
        for trial in sorted(tried, key=lambda it: (-it["rows"], not it["kept"], it["loss"])):
            best.setdefault((trial["params"]["kernel"], trial["params"]["scaling"]), trial)
        title += "; the best of each kernel and scaling"
    table = [[*tried[0]["params"], "Feature weights", "Rows", _LOSSES.get(auto["loss"], "Loss")]]
    for trial in best.values() or tried:
        weights = "learned" if trial["weighted"] else "-"
        table.append([*map(spell, trial["params"].values()), weights, f"{trial['rows']:,}", f"{trial['loss']:.4g}"])
    return f"{title}:\n{aligned(table)}"


def describe_importances(importances: Mapping[str, float]) -> str:
    shown = list(importances.items())[:MAX_IMPORTANCES_SHOWN]
    if not (largest := max(importances.values(), default=0)):
        return ""
    table = [
        [" ".join(name.split()), f"{100 * share:4.1f} %", "#" * round(_BAR_WIDTH * share / largest)]
        for name, share in shown
    ]
    if rest := list(importances.values())[len(shown) :]:
        table.append([f"{len(rest):,} more", f"{100 * sum(rest):4.1f} %", ""])
    return f"Which columns matter:\n{aligned(table)}"
