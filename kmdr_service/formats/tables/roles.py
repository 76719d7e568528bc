"""Which columns of a table are features, the label and the weights: as the options say, or as a model needs."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from kmdr_service.data.chunks import MAX_CLASSES
from kmdr_service.data.columns import Columns
from kmdr_service.data.text import WORDS_OF_TEXT
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import MAX_LABEL_LENGTH
from kmdr_service.formats.options import COLUMN_LISTS, ONE_COLUMN, ColumnOptions
from kmdr_service.formats.tables.cells import (
    LABEL_NAMES,
    NameIndex,
    is_id_name,
    is_missing,
    listed,
    loose,
    quoted,
)
from kmdr_service.formats.tables.numbers import looks_like_amount
from kmdr_service.formats.tables.table import Block, Table, cell_text, numbered_column
from kmdr_service.model.inputs import Inputs

_PROSE_ROWS, _LEAST_PROSE_ROWS = 3000, 10  # that are looked at; the first is well over the most classes
_COMPATIBLE = {
    ("label", "categorical"),
    ("label", "numeric"),
    ("weight", "numeric"),
    ("order", "numeric"),
    ("order", "date"),
}


@dataclass(frozen=True)
class Roles:
    features: list[int]  # in training, with the columns that may yet turn out to be identifiers
    label: int | None
    weight: int | None = None
    given: dict[int | None, str] = field(default_factory=dict)  # the option that names a column
    warnings: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # in prediction, the names that the model does not know

    def named_by(self, option: str) -> int | None:
        return _column_with(self.given, option)


def training_roles(table: Table, options: ColumnOptions) -> Roles:
    given = _given_roles(table, options)
    index = [column for column in table.index_columns if column not in given]
    label, weight = _column_with(given, "label"), _column_with(given, "weight")
    free = [column for column in range(table.width) if given.get(column) not in (*ONE_COLUMN, "drop")]
    free = [column for column in free if column not in index]
    if table.has_label and label != table.width - 1 and table.width - 1 in free:
        if label is not None:
            raise InvalidInput("The labels are the array y. Leave out the option `label`, or put y in `drop`.")
        if options.no_label:
            free.pop()
    warnings = [f"Column {column + 1} is taken for a saved row index, and left out." for column in index]
    candidates = [column for column in free if given.get(column) not in ("id", "text", "date")]
    if label is None and not options.no_label and table.has_label is not False and candidates:
        label = candidates[-1]
        if not options.strict and (likelier := _likelier_label(table, candidates, given)) is not None:
            label = likelier
            warnings.append(f"The label is the column {quoted(table.name(label))}. The option `label` sets another.")
        free.remove(label)
    if not free:
        raise InvalidInput(
            "No column is left for the features. If the table has one column and no label, set the option `no_label`; "
            "if it has more than were found, set `separator`."
        )
    if options.label is None and given.get(label) == "categorical":
        warnings.append(
            "The last column is the label, although `categorical` names it; the option `label` sets another."
        )
    if options.label is None and label is not None and loose(table.name(label)) not in LABEL_NAMES:
        warnings += [
            f"The label is the last column, {quoted(table.name(label))}, and {quoted(name)} is a feature. "
            "The option `label` sets another."
            for name in (table.name(column) for column in free if table.names)
            if loose(name) in LABEL_NAMES
        ][:1]
    return Roles(free, label, weight, given, warnings)


def _likelier_label(table: Table, candidates: list[int], given: dict[int | None, str]) -> int | None:
    """Than the last column: the one that is named like a label and holds text, or one before a last column of prose."""
    named = [column for column in candidates if loose(table.name(column)) in LABEL_NAMES] if table.names else []
    named = named if len(named) == 1 and named[0] not in given else []
    if named == candidates[-1:]:
        return None
    if named and _holds_text(table, named[0]):
        return named[0]
    may_be_prose = not table.is_array and table.kinds.get(candidates[-1], "text") == "text"
    block = next(table.blocks(), None) if may_be_prose else None
    if block is None or not _is_prose(block, candidates[-1]):
        return None
    others = [it for it in candidates[:-1] if not (is_id_name(table.name(it)) and _distinct_texts(block, it))]
    if not named and len(others) > 1 and _may_be_classes(table, candidates[-1], others, given):
        return None
    return next((column for column in [*named, *reversed(others)] if not _names_rows(block, column)), None)


def _may_be_classes(table: Table, last: int, others: list[int], given: dict[int | None, str]) -> bool:
    """Whether the last column may name the classes of plain features, even with only a row or two for each."""
    numeric, names = [column for column in others if given.get(column) != "categorical"], set[str]()
    for block in table.blocks():
        names.update(block.texts(last)[0])
        if len(names) > MAX_CLASSES or max(map(len, names), default=0) > MAX_LABEL_LENGTH:
            return False
        if numeric and np.isnan(block.numbers(numeric)).any():
            return False
    return True


def _holds_text(table: Table, column: int) -> bool:
    if table.kinds.get(column) == "category":
        return True
    for block in table.blocks():
        odd = np.flatnonzero(np.isnan(block.numbers([column])))
        if any(not is_missing(text) and not looks_like_amount(text) for text in block.texts(column, odd)[0]):
            return True
    return False


def _distinct_texts(block: Block, column: int) -> list[str]:
    """Of the first rows, unless they repeat, as the names of classes do however long they are."""
    texts = block.texts(column, np.arange(rows := min(block.n_rows, _PROSE_ROWS)))[0]
    return texts if len(texts) >= max(_LEAST_PROSE_ROWS, 0.8 * rows) else []


def _is_prose(block: Block, column: int) -> bool:
    texts = _distinct_texts(block, column)
    return sum(text.count(" ") + 1 for text in texts) >= WORDS_OF_TEXT * len(texts) > 0


def _names_rows(block: Block, column: int) -> bool:
    """Whether it holds titles, keys, dates or prose, and so neither classes nor a regression's targets."""
    texts = _distinct_texts(block, column)
    return sum(not looks_like_amount(text) for text in texts) > len(texts) / 2


def prediction_roles(table: Table, options: ColumnOptions, inputs: Inputs) -> Roles:
    given = _given_roles(table, options)
    return replace(_prediction_roles(table, given, options, inputs), given=given)


def _prediction_roles(table: Table, given: dict[int | None, str], options: ColumnOptions, inputs: Inputs) -> Roles:
    names = inputs.columns.names
    if table.names is not None and names is not None and has_own_names(inputs.columns):
        return _by_name(table, given, inputs.columns)
    label = table.width - 1 if table.has_label else _column_with(given, "label")
    if label is None and table.names and not options.no_label and (name := label_name(inputs.columns)):
        label = NameIndex(table.names).find(name)
    left_out = {
        label,
        *table.index_columns,
        *(column for column, role in given.items() if role in ("drop", *ONE_COLUMN)),
    }
    free = [column for column in range(table.width) if column not in left_out]
    needed = inputs.n_features if names is None else len(names)
    if len(free) == needed:
        return Roles(free, label)
    if names and not has_own_names(inputs.columns) and (roles := _as_in_training(table, inputs.columns, label)):
        return roles
    if len(free) == needed + 1 and label is None and not options.no_label and table.has_label is None:
        # A model with names does not know where its label stood, but text can be none of its numbers.
        takes_text = {*inputs.columns.categories, *inputs.columns.levels, *inputs.columns.dates, *inputs.columns.texts}
        if names is None or (names[-1] not in takes_text and _starts_with_text(table, free[-1])):
            last = table.name(free[-1])
            note = f"The last column, {quoted(last)}, is taken for the label; `label` sets another."
            return Roles(free[:-1], free[-1], warnings=[] if last == inputs.columns.label else [note])
        raise InvalidInput(
            f"The data has {len(free)} columns without the model's names, and the model needs {needed}. "
            f"If one of them is the label, give its number in the option `label` ({table.width} for the last)."
        )
    may_widen = inputs.width_for(len(free)) > inputs.n_features
    raise InvalidInput(
        f"The data has {len(free)} column{'s' * (len(free) != 1)}{'' if label is None else ' beside the label'}, "
        f"and the model needs {needed}"
        + (f": {listed(names)}." if names else ".")
        + (" A LIBSVM model takes more features if the option `n_features` gives their number." if may_widen else "")
    )


def has_own_names(columns: Columns) -> bool:
    """Whether the names come from a header, and are not just the numbers of the columns."""
    return any(numbered_column(name) is None for name in columns.names or [])


def label_name(columns: Columns) -> str | None:
    """The name that the user gave the label. Beside unnamed features, y is only the key of an .npz file."""
    name = columns.label
    return None if not name or numbered_column(name) is not None or (name == "y" and not columns.names) else name


def is_public_width(width: int, inputs: Inputs) -> bool:
    """Whether so many unnamed columns are the model's public matrix, and not its table. Refuses any other width."""
    names = inputs.columns.names
    if width == (len(names) if names else inputs.width_for(width)):
        return False
    if width != len(inputs.columns.feature_names or []) or inputs.columns.texts:
        needed = f"{len(names)}: {listed(names)}" if names else inputs.n_features
        raise InvalidInput(f"The data has {width} columns, and the model needs {needed}.")
    return True


def _as_in_training(table: Table, columns: Columns, label: int | None) -> Roles | None:
    places = [numbered_column(name) or 0 for name in columns.names or []]
    if label is None and table.has_label is None:
        label = numbered_column(columns.label or "")
    if max(places) >= table.width or label in places or table.index_columns:
        return None
    note = f"The {table.width} columns are read as they stood in the training file."
    return Roles(places, label if label is not None and label < table.width else None, warnings=[note])


def _starts_with_text(table: Table, column: int) -> bool:
    block = next(table.blocks(), None)
    text = cell_text(block, 0, column) if block else ""
    return not is_missing(text) and not looks_like_amount(text)


def columns_by_name(available: list[str], needed: list[str]) -> list[int]:
    index = NameIndex(available)
    found = [index.find(name) for name in needed]
    # A column that has one name exactly cannot stand in for another that resembles it.
    exact = {
        column for name, column in zip(needed, found, strict=True) if column is not None and available[column] == name
    }
    uses = Counter(found)
    missing = [
        name
        for name, column in zip(needed, found, strict=True)
        if column is None or (available[column] != name and (column in exact or uses[column] > 1))
    ]
    if missing:
        raise InvalidInput(
            f"The model needs the column{'s' if len(missing) > 1 else ''} {listed(missing)}, which the data lacks. "
            f"It has {listed(available) or 'none'}."
        )
    return [column for column in found if column is not None]


def _by_name(table: Table, given: dict[int | None, str], columns: Columns) -> Roles:
    trained_label = columns.label
    available = [table.name(column) for column in range(table.width)]
    features = columns_by_name(available, columns.names or [])
    label = _column_with(given, "label")
    if label in features:
        raise InvalidInput(f"The column {quoted(available[label])} is a feature of the model, and cannot be the label.")
    if label is None and trained_label is not None:
        label = NameIndex(available).find(trained_label)
        label = None if label in features or label in given else label
    known = {label, *features, *table.index_columns, *given}
    aside = set(map(loose, filter(None, [*columns.ids, columns.weight, columns.group, columns.order])))
    unused = [name for column, name in enumerate(available) if column not in known and loose(name) not in aside]
    return Roles(features, label, unused=unused)


def _given_roles(table: Table, options: ColumnOptions) -> dict[int | None, str]:
    wanted = [(option, getattr(options, option)) for option in ONE_COLUMN]
    wanted += [(option, name) for option in COLUMN_LISTS for name in getattr(options, option)]
    wanted = [(role, name) for role, name in wanted if name is not None]
    if not wanted:
        return {}
    names = [table.name(column) for column in range(table.width)]
    index = NameIndex(names)
    given: dict[int | None, str] = {}
    for role, text in wanted:
        assert text is not None
        is_list = role in COLUMN_LISTS and not index.matches(text)
        for name in text.split(",") if is_list else [text]:
            column = find_column(index, names, name, role)
            if given.setdefault(column, role) != role and (given[column], role) not in _COMPATIBLE:
                raise InvalidInput(f"The column {quoted(name)} is in both `{given[column]}` and `{role}`.")
    return given


def find_column(index: NameIndex, names: list[str], name: str, role: str) -> int:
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
