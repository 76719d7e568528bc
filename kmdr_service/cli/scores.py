"""Scores in words and tables."""

from collections.abc import Mapping, Sequence
from typing import Any

SHARES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "flagged": "flagged"}
MEASURES = {
    "auc": "AUC",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "f1_macro": "macro F1",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
}
_OF_THE_POSITIVE_CLASS = ("precision", "recall", "f1", "average_precision")


def describe_scores(scores: Mapping[str, Any]) -> str:
    """`scores` is what `metrics.evaluate` returns, or a report's `out_of_bag` or `baseline`."""
    parts = [f"{(SHARES | MEASURES)[name]} {text}" for name, text in _written(scores).items()]
    positive = f"; the positive class is {scores['positive_label']}" if "positive_label" in scores else ""
    return f"{', '.join(parts)} on {scores['rows']:,} rows{positive}"


def trivial_model(baseline: Mapping[str, Any], task: str) -> str:
    return f"always {_number(baseline['predicts']) if task == 'regression' else baseline['predicts']}"


def compare_scores(scores: Mapping[str, Any], baseline: Mapping[str, Any] | None, task: str) -> str:
    """A line for each measure, with the trivial model's beside it."""
    trivial = _written(baseline or {})
    table = [[f"On {scores['rows']:,} rows that chose nothing", "Model", ""]]
    if baseline:
        table[0][2] = f"Trivial ({trivial_model(baseline, task)})"
    for name, text in _written(scores).items():
        is_of_one = name in _OF_THE_POSITIVE_CLASS and "positive_label" in scores
        title = (SHARES | MEASURES)[name] + (f" of {scores['positive_label']}" if is_of_one else "")
        table.append([title, text, trivial.get(name, "")])
    return aligned(table)


def aligned(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _written(scores: Mapping[str, Any]) -> dict[str, str]:
    known = {name: value for name, value in scores.items() if isinstance(value, int | float)}
    shares = {name: f"{100 * known[name]:.2f} %" for name in SHARES if name in known}
    return shares | {name: _number(known[name]) for name in MEASURES if name in known}


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
