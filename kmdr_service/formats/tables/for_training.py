"""Opens any table for training: finds what its columns are, or refuses it with all its faults."""

from itertools import chain
from typing import Any

import numpy as np

from kmdr_service.data.columns import Columns, FoundColumn
from kmdr_service.data.text import MOST_TEXTS, TEXT_FEATURES
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.tables.cells import LABEL_NAMES, is_row_number_name, listed, loose, quoted
from kmdr_service.formats.tables.chunking import Chunking, spelt_table
from kmdr_service.formats.tables.faults import Fault, placed, refusal, refuse_nested
from kmdr_service.formats.tables.features import Features
from kmdr_service.formats.tables.kinds import ALL_BLANK, Kinds
from kmdr_service.formats.tables.labels import AMOUNTS, MissingLabel, labelled_rows
from kmdr_service.formats.tables.numbers import Blanks
from kmdr_service.formats.tables.roles import Roles, training_roles
from kmdr_service.formats.tables.splitting import OrderColumn
from kmdr_service.formats.tables.survey import Survey
from kmdr_service.formats.tables.table import Table


def open_for_training(table: Table, options: ColumnOptions, max_bytes: int) -> DataFile:
    roles = training_roles(table, options)
    _check_distinct(table, roles)
    refuse_nested(table, [*roles.features, roles.weight, roles.named_by("group"), roles.named_by("order")])
    if options.skip_unlabelled and roles.label is not None:
        table = labelled_rows(table, roles.label, Blanks(options.blank))
    survey, doubts = _survey(table, roles, options)
    table, kinds = survey.table, Kinds(survey, options)
    order = None if (column := roles.named_by("order")) is None else OrderColumn(table, column, options)
    doubts += [order.fault] if order and order.fault and not doubts else []
    faults = list((kinds.faults | {doubt.column: doubt for doubt in doubts}).values())
    label_faults, label_warnings = _settle_labels(kinds)
    faults += survey.label_doubts if survey.labels and survey.labels.are_amounts else []
    if faults or label_faults:
        raise refusal(chain(label_faults, placed(table, faults)), len(faults) + len(label_faults))
    places = [column for column, found in kinds.found.items() if found.kind in ("number", "category", "date", "text")]
    # Texts are kept as they stand too, so that a stored set can show them and serve any model.
    ids = {found.name: column for column, found in kinds.found.items() if found.kind in ("identifier", "text")}
    empty = [found.name for found in kinds.found.values() if found.note == ALL_BLANK]
    if not places:
        raise InvalidInput(
            f"No column is left for the features: {listed([*ids, *empty])} hold only identifiers or blanks. "
            "If one of them is a category or free text, name it in the option `categorical` or `text`."
        )
    columns = _columns(kinds, places, order)
    if len(columns.texts) > MOST_TEXTS:
        raise LimitExceeded(
            f"The table has {len(columns.texts)} columns of free text, and the limit is {MOST_TEXTS}. "
            "Name some in the option `drop` or `id`."
        )
    features, group = Features(columns, fills=True), roles.named_by("group")
    chunking = Chunking(table, features, places, kinds.dates, survey.labels, ids, roles.weight, group, order)
    # Without a header, numbered names record where the features stood, unless that goes without saying.
    in_place = places == list(range(table.width - (roles.label is not None)))
    if table.names is None and in_place and not (columns.categories or columns.is_coded):
        columns = columns.model_copy(update={"names": None})
    warnings = table.warnings + roles.warnings + _row_number_warnings(kinds) + kinds.warnings + label_warnings
    warnings += [f"Nothing but blanks is in {listed(empty)}, which is left out."] if empty else []
    return chunking.file(columns, survey.n_rows, warnings, max_bytes)


def _survey(table: Table, roles: Roles, options: ColumnOptions) -> tuple[Survey, list[Fault]]:
    # The label has no say in the decimal mark: its 2,4 may be two labels.
    voters = [column for column in roles.features if roles.given.get(column, "numeric") == "numeric"]
    voters += [column for column in (roles.weight, roles.named_by("order")) if column is not None]
    for thorough in (False, True):
        spelt, decimal, doubts = spelt_table(table, voters, options.decimal, thorough=thorough)
        if not thorough or decimal:
            survey = Survey(spelt, roles, options, decimal)
        if decimal or not any(profile.rows["misspelt"] for profile in survey.profiles.values()):
            break
    if survey.n_rows == 0:
        raise InvalidInput("The file has no rows of data.")
    return survey, doubts


def _columns(kinds: Kinds, places: list[int], order: OrderColumn | None) -> Columns:
    survey, options = kinds.survey, kinds.options
    table, roles = survey.table, survey.roles
    found = {
        column: FoundColumn(table.name(column), "dropped", note="a saved row index") for column in table.index_columns
    }
    found |= {
        column: FoundColumn(table.name(column), "dropped")
        for column, option in roles.given.items()
        if column is not None and option == "drop"
    }
    if roles.label is not None and survey.labels:
        found[roles.label] = FoundColumn(
            table.name(roles.label), "label", note=AMOUNTS if survey.labels.are_amounts else ""
        )
    if roles.weight is not None:
        found[roles.weight] = FoundColumn(table.name(roles.weight), "weight")
    if (group := roles.named_by("group")) is not None:
        found[group] = FoundColumn(table.name(group), "group", survey.blanks[group])
    if order:
        found[order.column] = order.found
    found |= kinds.found
    has_kinds = table.names is not None or not table.is_array or survey.categories or survey.profiles
    decimal: Any = survey.decimal
    return Columns(
        names=[table.name(column) for column in places],
        categories={table.name(column): sorted(survey.categories[column]) for column in sorted(survey.categories)},
        label=None if roles.label is None else table.name(roles.label),
        levels=kinds.levels,
        dates=kinds.dates,
        texts={it.name: TEXT_FEATURES for it in kinds.found.values() if it.kind == "text"},
        ids=[it.name for it in kinds.found.values() if it.kind == "identifier"],
        weight=None if roles.weight is None else table.name(roles.weight),
        group=None if group is None else table.name(group),
        order=order.found.name if order else None,
        blank=options.blank,
        decimal=decimal,
        strict=options.strict,
        coerced=kinds.coerced,
        found=[found[column] for column in sorted(found)] if has_kinds else [],
    )


def _settle_labels(kinds: Kinds) -> tuple[list[str], list[str]]:
    """Faults and warnings."""
    survey, column = kinds.survey, kinds.survey.roles.label
    if survey.labels is None or column is None:
        return [], []
    is_guess = kinds.options.label is None and not survey.table.has_label
    try:
        warnings = survey.labels.settle(may_mix=True)
    except MissingLabel as missing:
        return [f"{missing} {_other_labels(kinds)}" if is_guess else str(missing)], []
    if not is_guess or not survey.labels.are_identifiers:
        return [], warnings
    doubt = f"The column {quoted(survey.table.name(column))} is taken for the label, but nearly every row has another "
    doubt += f"text in it. {_other_labels(kinds)}"
    return ([], [*warnings, doubt]) if survey.is_plain else ([doubt], [])


def _other_labels(kinds: Kinds) -> str:
    """Advice that lists the likelier labels: full columns named like one, then those with the fewest values."""
    table = kinds.survey.table
    block = next(table.blocks())
    full = [c for c, found in kinds.found.items() if found.kind in ("number", "category") and not found.blanks]
    counts = {column: len(block.texts(column)[0]) for column in full[:100] + full[-100:]}
    ranked = sorted(
        (column for column in counts if counts[column] > 1),
        key=lambda column: (loose(table.name(column)) not in {*LABEL_NAMES, "y"}, counts[column]),
    )
    likely = f", such as {listed(map(table.name, ranked[:5]))}" if ranked else ""
    return f"If the label is another column{likely}, name it in the option `label`; if there is none, set `no_label`."


def _check_distinct(table: Table, roles: Roles) -> None:
    """A model finds its columns by name."""
    if table.names is None:
        return
    first: dict[str, int] = {}
    for column in roles.features + ([] if roles.label is None else [roles.label]):
        name = table.name(column)
        if first.setdefault(name, column) != column:
            raise InvalidInput(
                f"Columns {first[name] + 1} and {column + 1} are both named {quoted(name)}. "
                "Rename one, or give its number in the option `drop`."
            )


def _row_number_warnings(kinds: Kinds) -> list[str]:
    survey = kinds.survey
    if len(survey.head) < 3:
        return []
    with np.errstate(over="ignore", invalid="ignore"):
        counts_up = (np.diff(survey.head, axis=0) == 1).all(axis=0) & (len(survey.head) >= 5)
    suspects = []
    for position in np.flatnonzero((survey.head == np.rint(survey.head)).all(axis=0)):
        column, values = survey.head_columns[position], survey.head[:, position]
        name = survey.table.name(column)
        is_feature = kinds.found[column].kind == "number" and column not in survey.roles.given
        if is_feature and (counts_up[position] or (is_row_number_name(name) and len(set(values)) == len(values))):
            suspects.append(name)
    return [
        f"The column {quoted(name)} looks like a row number, and is used as a feature. The option `drop` leaves it out."
        for name in suspects[:3]
    ]
