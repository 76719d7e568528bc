"""Which columns of a table are features, the label and the weights: as the options say, or as a model needs."""

from dataclasses import dataclass, field

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data.cells import NameIndex, listed, quoted
from kmdr_service.formats.data.data_file import Training
from kmdr_service.formats.data.options import ColumnOptions
from kmdr_service.formats.data.table import Table, numbered_column


@dataclass(frozen=True)
class Roles:
    features: list[int]
    label: int | None
    weight: int | None = None
    categorical: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def training_roles(table: Table, options: ColumnOptions) -> Roles:
    given = _given_roles(table, options)
    index = [column for column in table.index_columns if column not in given]
    label, weight = _column_with(given, "label"), _column_with(given, "weight")
    free = [column for column in range(table.width) if given.get(column) in (None, "categorical")]
    free = [column for column in free if column not in index]
    if table.has_label and label != table.width - 1 and table.width - 1 in free:
        if label is not None:
            raise InvalidInput("The labels are the array y. Leave out the option `label`, or put y in `drop`.")
        if options.no_label:
            free.pop()
    if label is None and not options.no_label and table.has_label is not False and free:
        label = free.pop()
    if not free:
        raise InvalidInput(
            "No column is left for the features. If the table has one column and no label, set the option `no_label`; "
            "if it has more than were found, set `separator`."
        )
    categorical = [column for column in free if given.get(column) == "categorical"]
    warnings = [f"Column {column + 1} is taken for a saved row index, and left out." for column in index]
    if options.label is None and given.get(label) == "categorical":
        warnings.append(
            "The last column is the label, although `categorical` names it; the option `label` sets another."
        )
    return Roles(free, label, weight, categorical, warnings)


def prediction_roles(table: Table, options: ColumnOptions, training: Training) -> Roles:
    given = _given_roles(table, options)
    label = _column_with(given, "label")
    names = training.columns.names
    numbered = [numbered_column(name) for name in names or []]
    if names is not None and table.names is not None and None in numbered:
        return _by_name(table, given, names, training.columns.label)
    if label is None and table.has_label:
        label = table.width - 1
    left_out = {label, *table.index_columns, *(column for column, role in given.items() if role in ("drop", "weight"))}
    free = [column for column in range(table.width) if column not in left_out]
    needed = training.n_features if names is None else len(names)
    if len(free) == needed:
        return Roles(free, label)
    may_hold_label = label is None and not options.no_label and table.has_label is not False
    if names is None and len(free) == needed + 1 and may_hold_label:
        return Roles(free[:-1], free[-1])
    if names is not None and None not in numbered and not given:
        places = [column for column in numbered if column is not None]
        trained_label = numbered_column(training.columns.label or "")
        if trained_label is not None and trained_label > max(places):
            trained_label = trained_label if trained_label < table.width else None
        if max(places) < table.width - (table.has_label or 0) and min(places) >= 0:
            note = f"The {table.width} columns are read as they stood in the training file."
            return Roles(places, trained_label if may_hold_label else label, warnings=[note])
    if names is not None and table.names is None and len(free) == needed + 1 and may_hold_label:
        raise InvalidInput(
            f"The data has {len(free)} columns and no names, and the model needs {needed}. "
            f"If one of them is the label, give its number in the option `label` ({table.width} for the last)."
        )
    raise InvalidInput(
        f"The data has {len(free)} columns{'' if label is None else ' beside the label'}, and the model needs {needed}"
        + (f": {listed(names)}." if names else ".")
    )


def columns_by_name(available: list[str], needed: list[str]) -> list[int]:
    index = NameIndex(available)
    found = [index.find(name) for name in needed]
    # A column that has one name exactly cannot stand in for another that resembles it.
    exact = {
        column for name, column in zip(needed, found, strict=True) if column is not None and available[column] == name
    }
    missing = [
        name
        for name, column in zip(needed, found, strict=True)
        if column is None or (available[column] != name and (column in exact or found.count(column) > 1))
    ]
    if missing:
        raise InvalidInput(
            f"The model needs the column{'s' if len(missing) > 1 else ''} {listed(missing)}, which the data lacks. "
            f"It has {listed(available)}."
        )
    return [column for column in found if column is not None]


def _by_name(table: Table, given: dict[int | None, str], names: list[str], trained_label: str | None) -> Roles:
    available = [table.name(column) for column in range(table.width)]
    features = columns_by_name(available, names)
    label = _column_with(given, "label")
    if label in features:
        raise InvalidInput(f"The column {quoted(available[label])} is a feature of the model, and cannot be the label.")
    if label is None and trained_label is not None:
        label = NameIndex(available).find(trained_label)
        label = None if label in features or label in given else label
    known = {label, *features, *table.index_columns, *given}
    unused = [name for column, name in enumerate(available) if column not in known]
    return Roles(features, label, warnings=[f"The model does not use {listed(unused)}."] if unused else [])


def _given_roles(table: Table, options: ColumnOptions) -> dict[int | None, str]:
    wanted = [("label", options.label), ("weight", options.weight)]
    wanted += [("drop", name) for name in options.drop] + [("categorical", name) for name in options.categorical]
    wanted = [(role, name) for role, name in wanted if name is not None]
    if not wanted:
        return {}
    names = [table.name(column) for column in range(table.width)]
    index = NameIndex(names)
    given: dict[int | None, str] = {}
    for role, text in wanted:
        assert text is not None
        is_list = role in ("drop", "categorical") and not index.matches(text)
        for name in text.split(",") if is_list else [text]:
            column = _find(index, names, name, role)
            if given.setdefault(column, role) != role and {given[column], role} != {"label", "categorical"}:
                raise InvalidInput(f"The column {quoted(name)} is in both `{given[column]}` and `{role}`.")
    return given


def _find(index: NameIndex, names: list[str], name: str, role: str) -> int:
    column = index.find(name)
    if column is None:
        column = numbered_column(f"column {name.strip()}")
    if column is None or not 0 <= column < len(names):
        raise InvalidInput(
            f"The option `{role}` names {quoted(name)}, and there is no such column. "
            f"Give a number from 1 to {len(names)}, or one of {listed(names)}."
        )
    return column


def _column_with(given: dict[int | None, str], role: str) -> int | None:
    return next((column for column in given if given[column] == role), None)
