"""Opens any table with its columns lined up with a model's."""

from collections.abc import Sequence

from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.tables.cells import NameIndex, is_id_name, listed, loose
from kmdr_service.formats.tables.chunking import Chunking, label_decimal, spelt_table
from kmdr_service.formats.tables.faults import placed, refusal, refuse_nested
from kmdr_service.formats.tables.features import Features
from kmdr_service.formats.tables.labels import AMOUNTS, LABELS_IGNORED, Labels, MissingLabel
from kmdr_service.formats.tables.profile import DateOrder
from kmdr_service.formats.tables.roles import Roles, find_column, prediction_roles
from kmdr_service.formats.tables.table import Table
from kmdr_service.model.inputs import Inputs


def open_for_prediction(
    table: Table, options: ColumnOptions, max_bytes: int, inputs: Inputs, keep: Sequence[str] | None
) -> DataFile:
    chunking, n_rows, warnings = line_up(table, prediction_roles(table, options, inputs), options, inputs, keep)
    if n_rows == 0:
        raise InvalidInput("The file has no rows of data.")
    columns = inputs.columns.model_copy(update={"label": chunking.labels and chunking.labels.name})
    return chunking.file(columns, n_rows, warnings, max_bytes)


def line_up(
    table: Table, roles: Roles, options: ColumnOptions, inputs: Inputs, keep: Sequence[str] | None
) -> tuple[Chunking, int, list[str]]:
    """Reads the table once, for its labels and the order of its dates. Also returns its length, and warnings."""
    trained = inputs.columns
    names = trained.names or [table.name(column) for column in roles.features]
    columns = trained.model_copy(update={"names": names, "blank": trained.blank + options.blank})
    features = Features(columns, inputs.fills and not options.strict)
    places = dict(zip(names, roles.features, strict=True))
    silent = {places[name] for name in (*trained.levels, *trained.dates, *trained.texts)}
    # Nor has a category a say in the decimal mark, except for a model of release 0.1.0, where it had.
    silent |= {places[name] for name in trained.categories if trained.found}
    voters = [column for column in range(table.width) if column not in silent and roles.given.get(column) != "drop"]
    ids = kept_columns(table, roles, trained, keep)
    refuse_nested(table, [*roles.features, *(ids.values() if keep else ())])
    for thorough in (False, True):
        spelt, decimal, faults = spelt_table(
            table, voters, options.decimal, thorough=thorough, otherwise=trained.decimal
        )
        if decimal or not (trained.decimal or table.points_may_group):
            break
    labels = None
    if roles.label is not None:
        amounts = any(found.kind == "label" and found.note == AMOUNTS for found in trained.found)
        mark, doubts = label_decimal(table, roles.label, decimal, trained.decimal) if amounts else (None, [])
        labels = Labels(roles.label, table.name(roles.label), amounts=amounts, decimal=mark)
        faults += doubts
    orders = {name: DateOrder() for name in trained.dates}
    n_rows, warnings = 0, table.warnings + roles.warnings
    if unused := [name for name in roles.unused if name not in ids]:
        warnings.append(f"The model does not use {listed(unused)}.")
    for block in spelt.blocks():
        if labels:
            labels.survey(block)
        for name, order in orders.items():
            order.add_block(block, places[name], n_rows)
        n_rows += block.n_rows
    if options.day_first is None:
        faults += filter(None, (order.conflict(places[name]) for name, order in orders.items()))
    if faults:
        raise refusal(placed(table, faults), len(faults))
    try:
        warnings += labels.settle(may_mix=True) if labels else []
    except MissingLabel:
        labels = None
        warnings.append(LABELS_IGNORED)
    day_first = {
        name: order.day_first(trained.dates[name] if options.day_first is None else options.day_first)
        for name, order in orders.items()
    }
    return Chunking(spelt, features, roles.features, day_first, labels, ids), n_rows, warnings


def kept_columns(table: Table, roles: Roles, trained: Columns, keep: Sequence[str] | None) -> dict[str, int]:
    """The columns to stand beside predictions, by the table's own names for them."""
    if keep is None and not trained.ids and not table.names:
        return {}
    names = [table.name(column) for column in range(table.width)]
    if keep is not None:
        index = NameIndex(names)
        return {names[column]: column for column in (find_column(index, names, name, "keep") for name in keep)}
    used, ids = {*roles.features, roles.label}, set(map(loose, trained.ids))
    return {
        name: column
        for column, name in enumerate(names)
        if column not in used and roles.given.get(column) != "drop" and (loose(name) in ids or is_id_name(name))
    }
