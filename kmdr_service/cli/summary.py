"""Data sets and reports in words, the same whether the work ran here or on a server."""

from collections.abc import Mapping, Sequence
from typing import Any

from kmdr_service.cli.auto_summary import describe_importances, describe_trials
from kmdr_service.cli.options import spell, spell_all
from kmdr_service.cli.scores import MEASURES, SHARES, aligned, compare_scores, describe_scores, trivial_model

MAX_CLASSES_SHOWN = 12
MAX_COLUMNS_SHOWN = 200
MAX_WEIGHTS_SHOWN = 12
_MAIN_CHOICES = ("kernel", "scaling", "C", "gamma", "epsilon", "n_subsamples", "subsample_size", "max_vectors")


def describe_data(data: Mapping[str, Any], task: str, *, is_task_found: bool = False) -> str:
    """`data` has the keys of a data set in the REST API."""
    text = f"Read {data['rows']:,} rows of {data['features']:,} features ({data['format']})"
    if data["label"] is not None:
        text += f"; the label is column {data['label']!r}"
    if is_task_found:
        other = "classification" if task == "regression" else "regression"
        is_text = any(isinstance(label, str) for label in data["classes"] or [])
        text += f"\nThe task is {task}, judging by the label; --task {'' if is_text else other + ' '}overrules that"
    if task == "classification" and data["classes"]:
        text += "\nClasses: " + _for_each_class(data["classes"], [f"({count:,})" for count in data["class_counts"]])
    return "\n".join([text, *(f"Warning: {warning}" for warning in data["warnings"])])


def describe_report(report: Mapping[str, Any], classes: Sequence[Any] | None, threshold: float | None = None) -> str:
    auto = report.get("auto", {})
    lines = {
        "Model": f"{report['method']}, {report['task']}, {report['support_vectors']:,} support vectors",
        "Parameters": _describe_params(report),
        "Device": f"{report['device']} ({report['device_name']})",
        "Time": f"{report['times']['total']:.3g} s",
        "Converged": _describe_ending(report),
    }
    if threshold is not None and classes:
        positive = report["params"]["positive_label"]
        lines["Threshold"] = f"{classes[1] if positive is None else positive} from a probability of {threshold:.4g} on"
    if "refit" in report:
        lines |= _refit_lines(report["refit"])
    if not auto:
        lines |= _score_lines(report, classes)
    parts = [
        _describe_columns(report.get("columns", [])),
        describe_trials(auto) if auto else "",
        _describe_search(report["search"]) if "search" in report else "",
        "\n".join(f"{title + ':':<12}{line}" for title, line in lines.items()),
        compare_scores(auto["scores"], report.get("baseline"), report["task"]) if "scores" in auto else "",
        describe_importances(report.get("importances", {})),
    ]
    return "\n\n".join(filter(None, parts))


def _describe_params(report: Mapping[str, Any]) -> str:
    params = {name: value for name, value in report["params"].items() if value is not None and name != "auto"}
    count = len(params.get("feature_weights", []))
    if auto := report.get("auto"):
        params = {name: params[name] for name in _MAIN_CHOICES if name in auto["params"]}
    elif count <= MAX_WEIGHTS_SHOWN:
        return spell_all(params)
    params.pop("feature_weights", None)
    return spell_all(params) + (
        f", and {count:,} feature weight{'s' * (count > 1)}, which --json lists" if count else ""
    )


def _score_lines(report: Mapping[str, Any], classes: Sequence[Any] | None) -> dict[str, str]:
    lines = {}
    if out_of_bag := report.get("out_of_bag"):
        lines["Out of bag"] = describe_scores(out_of_bag)
        if classes and "recall" in out_of_bag:
            # Sub-samples may hold the whole of a rare class. A warning then measures its recall on the training rows.
            recalls = ["(no row is out of bag)" if it is None else f"{100 * it:.1f} %" for it in out_of_bag["recall"]]
            lines["Recall"] = _for_each_class(classes, recalls)
    if "test" in report:
        lines["Test"] = describe_scores(report["test"])
    if "baseline" in report and (lines or "search" in report):
        lines["Trivial"] = f"{trivial_model(report['baseline'], report['task'])}: {describe_scores(report['baseline'])}"
    return lines


def _refit_lines(refit: Mapping[str, Any]) -> dict[str, str]:
    metric = refit["metric"]

    def written(size: Mapping[str, Any]) -> str:
        score = (
            "no score"
            if "score" not in size
            else f"{size['score']:.4g}"
            if metric == "rmse"
            else f"{100 * size['score']:.2f} %"
        )
        return f"{score} with {size['vectors']:,}"

    name, lines = (SHARES | MEASURES)[metric], {}
    if refit["scores"]:
        lines["Held out"] = (
            f"{name} {', '.join(map(written, refit['scores']))} vectors, on {refit['held_out_rows']:,} rows"
        )
    if "exact" in refit:
        lines["Exact SVM"] = f"{written(refit['exact'])} vectors"
    return lines


def _describe_columns(columns: Sequence[Mapping[str, Any]]) -> str:
    """A line for each column. In a very wide table the full columns of numbers are only counted."""
    shown = list(columns)
    if len(shown) > MAX_COLUMNS_SHOWN:
        shown = [column for column in columns if column["kind"] != "number" or column["blanks"]][:MAX_COLUMNS_SHOWN]
    table = [[" ".join(it["name"].split()), it["kind"], f"{it['blanks']:,}", it["done"]] for it in shown]
    text = aligned([["Column", "Kind", "Blanks", "What was done"], *table]) if columns else ""
    hidden = len(columns) - len(shown)
    return text + (f"\n... and {hidden:,} more columns, which --json lists" if hidden else "")


def _describe_ending(report: Mapping[str, Any]) -> str:
    parts = ["yes" if report["converged"] else f"no, not converged: {report['stop_reason']}"]
    if report["duality_gap"] is not None:
        parts.append(f"duality gap {report['duality_gap']:.2g}")
    if report["rounds"]:
        parts.append(f"rounds {report['rounds']:,}")
    if "refit" in report:
        parts.append(f"passes {report['refit']['passes']:,}")
    return ", ".join(parts)


def _describe_search(search: Mapping[str, Any]) -> str:
    raced = ["rows"] * ("rows" in search["best"])  # in a race, only scores on the same number of rows compare
    table = [[*search["best"]["params"], *raced, search["scoring"], "std", ""]]
    for row in search["results"]:
        mark = "best" if row == search["best"] else ""
        table.append(
            [
                *map(spell, [*row["params"].values(), *map(row.get, raced)]),
                f"{row['score']:.5g}",
                f"{row['std']:.2g}",
                mark,
            ]
        )
    return aligned(table)


def _for_each_class(classes: Sequence[Any], facts: Sequence[str]) -> str:
    shown = [f"{label} {fact}" for label, fact in zip(classes[:MAX_CLASSES_SHOWN], facts, strict=False)]
    hidden = len(classes) - len(shown)
    return ", ".join(shown) + (f" and {hidden:,} more" if hidden else "")
