"""Data sets, reports and scores in words, the same whether the work ran here or on a server."""

from collections.abc import Mapping, Sequence
from typing import Any

from kmdr_service.cli.options import spell, spell_all

MAX_CLASSES_SHOWN = 12
MAX_COLUMNS_SHOWN = 200
SHARES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "flagged": "flagged"}
MEASURES = {
    "auc": "AUC",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
}


def describe_data(data: Mapping[str, Any], task: str) -> str:
    """`data` has the keys of a data set in the REST API."""
    text = f"Read {data['rows']:,} rows of {data['features']:,} features ({data['format']})"
    if data["label"] is not None:
        text += f"; the label is column {data['label']!r}"
    if task == "classification" and data["classes"]:
        text += "\nClasses: " + _for_each_class(data["classes"], [f"({count:,})" for count in data["class_counts"]])
    return "\n".join([text, *(f"Warning: {warning}" for warning in data["warnings"])])


def describe_scores(scores: Mapping[str, Any]) -> str:
    """`scores` is what `metrics.evaluate` returns, or a report's `out_of_bag`."""
    known = {name: value for name, value in scores.items() if isinstance(value, int | float)}
    parts = [f"{title} {100 * known[name]:.2f} %" for name, title in SHARES.items() if name in known]
    parts += [f"{title} {known[name]:.4g}" for name, title in MEASURES.items() if name in known]
    return f"{', '.join(parts)} on {scores['rows']:,} rows"


def describe_report(report: Mapping[str, Any], classes: Sequence[Any] | None) -> str:
    lines = {
        "Model": f"{report['method']}, {report['task']}, {report['support_vectors']:,} support vectors",
        "Parameters": spell_all({name: value for name, value in report["params"].items() if value is not None}),
        "Device": f"{report['device']} ({report['device_name']})",
        "Time": f"{report['times']['total']:.3g} s",
        "Converged": _describe_ending(report),
    }
    if out_of_bag := report.get("out_of_bag"):
        lines["Out of bag"] = describe_scores(out_of_bag)
        if classes and "recall" in out_of_bag:
            recalls = ["unknown" if share is None else f"{100 * share:.1f} %" for share in out_of_bag["recall"]]
            lines["Recall"] = _for_each_class(classes, recalls)
    if "test" in report:
        lines["Test"] = describe_scores(report["test"])
    parts = [
        _describe_columns(report.get("columns", [])),
        _describe_search(report["search"]) if "search" in report else "",
        "\n".join(f"{title + ':':<12}{line}" for title, line in lines.items()),
    ]
    return "\n\n".join(filter(None, parts))


def _describe_columns(columns: Sequence[Mapping[str, Any]]) -> str:
    """A line for each column. In a very wide table the full columns of numbers are only counted."""
    shown = list(columns)
    if len(shown) > MAX_COLUMNS_SHOWN:
        shown = [column for column in columns if column["kind"] != "number" or column["blanks"]][:MAX_COLUMNS_SHOWN]
    table = [[" ".join(it["name"].split()), it["kind"], f"{it['blanks']:,}", it["done"]] for it in shown]
    text = _aligned([["Column", "Kind", "Blanks", "What was done"], *table]) if columns else ""
    hidden = len(columns) - len(shown)
    return text + (f"\n... and {hidden:,} more columns, which --json lists" if hidden else "")


def _describe_ending(report: Mapping[str, Any]) -> str:
    parts = ["yes" if report["converged"] else f"no, not converged: {report['stop_reason']}"]
    if report["duality_gap"] is not None:
        parts.append(f"duality gap {report['duality_gap']:.2g}")
    if report["rounds"]:
        parts.append(f"rounds {report['rounds']:,}")
    return ", ".join(parts)


def _describe_search(search: Mapping[str, Any]) -> str:
    table = [[*search["best"]["params"], search["scoring"], "std", ""]]
    for row in search["results"]:
        mark = "best" if row == search["best"] else ""
        table.append([*map(spell, row["params"].values()), f"{row['score']:.5g}", f"{row['std']:.2g}", mark])
    return _aligned(table)


def _aligned(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _for_each_class(classes: Sequence[Any], facts: Sequence[str]) -> str:
    shown = [f"{label} {fact}" for label, fact in zip(classes[:MAX_CLASSES_SHOWN], facts, strict=False)]
    hidden = len(classes) - len(shown)
    return ", ".join(shown) + (f" and {hidden:,} more" if hidden else "")
