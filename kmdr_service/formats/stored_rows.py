"""Lines a stored data set up with a model, though it was read on its own, with other kinds, codes and roles."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Matrix
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns, iso_dates
from kmdr_service.data.matrix import NARROW, from_scipy
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.tables.cells import NameIndex, is_id_name, loose, quoted
from kmdr_service.formats.tables.dates import MICROSECONDS_A_DAY
from kmdr_service.formats.tables.for_prediction import line_up
from kmdr_service.formats.tables.kinds import ALL_BLANK
from kmdr_service.formats.tables.roles import Roles, columns_by_name, has_own_names, is_public_width, label_name
from kmdr_service.formats.tables.table import Table, numbered_name
from kmdr_service.model.inputs import Inputs

_RARE = "(a rare value)"  # one that the set gave no code
_AS_ID = "To keep it as text, upload the file with the column in the option `id`."


def chunk_for_model(
    chunk: Chunk, source: Columns, inputs: Inputs, keep: Sequence[str] | None = None, first_row: int = 0
) -> Chunk:
    """A chunk that was read with the `source` columns, as if its rows were read for the model.

    y is the column named like the model's label, or None. Where either side has no name for it, it is the set's label.
    `ids` holds the columns `keep` as text: by default the set's identifiers, and unused columns named like one.
    A refusal counts rows from `first_row`, the chunk's place in the set.
    """
    target, X = inputs.columns, chunk.X
    if source.index_base is not None:
        if keep or target.levels or target.texts:
            raise InvalidInput(
                "The data set is LIBSVM text, and has no named columns to keep, and no categories or text."
            )
        return replace(chunk, X=_shifted(X, source.index_base, inputs))
    wanted = label_name(target) if has_own_names(source) else None
    if isinstance(X, SparseRows) and source.names is None and not keep:
        keep = None
    if isinstance(X, SparseRows) and keep is None and wanted in (None, source.label):
        X, source = _by_name(X, source, target)
        chunk = replace(chunk, X=X)
    if keep is None and _is_lined_up(X, source, inputs) and wanted in (None, source.label):
        return replace(
            chunk, ids={name: it for name, it in (chunk.ids or {}).items() if name not in source.texts} or None
        )
    if isinstance(X, SparseRows) and source.names is None:
        needs = "a table with its columns" if target.is_coded else f"{inputs.n_features:,} features"
        fault = "it has none to keep" if keep else f"the model needs {needs}"
        raise InvalidInput(f"The data set is a sparse matrix of {X.width:,} unnamed columns, and {fault}.")
    table = _table(chunk, source, first_row)
    names = [table.name(column) for column in range(table.width)]
    own = names.index(source.label) if source.label in names else None
    label = NameIndex(names).find(wanted) if wanted else own
    is_public = False
    if has_own_names(source) and has_own_names(target):
        places = columns_by_name(names, target.names or [])
    else:
        places = list(range(X.shape[1] if source.names is None else len(source.names)))
        if label in places:  # the set took one of the model's features for its label
            in_file = [names.index(found.name) for found in source.found if found.name in names]
            places = [column for column in in_file or range(len(names)) if column in {*places, own} - {label}]
        label = own if label is None else label
        is_public = is_public_width(len(places), inputs)
        inputs = replace(inputs, columns=Columns(names=target.feature_names)) if is_public else inputs
    y = chunk.y if label == own and own not in places and (own is not None or not wanted) else None
    if keep is None:
        ids = {*map(loose, source.ids), *map(loose, target.ids)}
        unused = (name for column, name in enumerate(names) if column not in {*places, label})
        keep = [name for name in unused if loose(name) in ids or is_id_name(name)]
    roles = Roles(places, None if label == own else label)
    lined_up = Chunk.join(list(line_up(table, roles, ColumnOptions(), inputs, keep)[0].chunks()))
    X = target.coded(lined_up.X) if is_public else lined_up.X
    kept = lined_up.ids and {name: _spelt(name, cells, chunk.X, source) for name, cells in lined_up.ids.items()}
    return Chunk(X, lined_up.y if y is None else y, chunk.weights, kept)


def _by_name(X: SparseRows, source: Columns, target: Columns) -> tuple[SparseRows, Columns]:
    """Wide rows with just the model's columns, in its order, where that is all they need. A table would be dense."""
    names, wanted = source.names or [], target.names or []
    if names == wanted or source.texts or not (has_own_names(source) and has_own_names(target)):
        return X, source
    if not {*wanted} <= {*names}:
        columns_by_name([*names, source.label or ""], wanted)  # refuses a missing one before anything is made dense
        return X, source
    places, starts = dict(zip(names, range(len(names)), strict=True)), source.starts
    taken = np.concatenate([np.arange(starts[places[name]], starts[places[name] + 1]) for name in wanted])
    categories = {name: source.categories[name] for name in wanted if name in source.categories}
    return from_scipy(X.to_scipy()[:, taken]), source.model_copy(update={"names": wanted, "categories": categories})


def _spelt(name: str, cells: Array, X: Matrix, source: Columns) -> Array:
    """A kept column, with dates in ISO 8601. An id whose digits the set could not hold is refused."""
    if name not in (source.names or []) or name in source.texts:
        return cells
    values = source.table_part(X)[:, source.starts[(source.names or []).index(name)]]
    if name in source.dates:
        return np.where(np.isnan(values), "", np.array(iso_dates(np.nan_to_num(values)), object))
    if is_id_name(name) and (np.abs(values) >= 2**53).any():
        raise InvalidInput(f"The column {quoted(name)} was stored as numbers, too long to keep every digit. {_AS_ID}")
    return cells


def kept_warnings(kept: Iterable[str], source: Columns) -> list[str]:
    """About identifiers that the set holds as numbers."""
    numbers = {found.name for found in source.found if found.kind == "number"}
    names = [name for name in kept if name in numbers and is_id_name(name)]
    return [f"The column {quoted(name)} was stored as numbers, without any leading zeros. {_AS_ID}" for name in names]


def _is_lined_up(X: Matrix, source: Columns, inputs: Inputs) -> bool:
    target = inputs.columns
    if X.shape[1] != inputs.width_for(X.shape[1]) or target.blank != source.blank:
        return False
    if not inputs.fills and (source.levels or np.isnan(X.values if isinstance(X, SparseRows) else X).any()):
        return False  # a closer look names the cell
    if source.texts != target.texts:
        return False
    if has_own_names(source) and has_own_names(target) and source.names != target.names:
        return False
    if source.names is None and not target.levels and len(target.names or []) != X.shape[1]:
        return True
    return (source.categories, source.levels, list(source.dates)) == (
        target.categories,
        target.levels,
        list(target.dates),
    )


def _table(chunk: Chunk, source: Columns, first_row: int) -> Table:
    """The features as the file had them, then every other column that the set keeps."""
    import pyarrow as pa  # the service starts without it

    from kmdr_service.formats.tables.arrow_block import ArrowBlock, simplified

    X, columns = source.table_part(chunk.X), dict[str, Any]()
    names = source.names or list(map(numbered_name, range(X.shape[1])))
    for name, start in zip(names, source.starts if source.names else range(X.shape[1]), strict=False):
        values = X[:, start].astype(np.float64)
        if name in source.texts:
            columns[name] = pa.array((chunk.ids or {})[name], pa.string())
        elif name in source.categories:
            hot = X[:, start : start + len(source.categories[name])]
            columns[name] = pa.array(source.categories[name]).take(hot.argmax(axis=1))
        elif name in source.levels:
            levels = source.levels[name]
            columns[name] = pa.array([*levels, _RARE]).take(values.astype(np.intp) % (len(levels) + 1))
        elif name in source.dates:
            moments = np.rint(np.nan_to_num(values) * MICROSECONDS_A_DAY).astype(np.int64)
            columns[name] = pa.array(moments, pa.timestamp("us"), mask=np.isnan(values))
        else:
            columns[name] = pa.array(values, from_pandas=True)
    others = [*(chunk.ids or {}).items(), (source.label, chunk.y), (source.weight, chunk.weights)]
    for other, cells in others:
        if other is not None and cells is not None:
            columns.setdefault(other, simplified(pa.array(cells)))
    columns |= {found.name: pa.nulls(len(X), pa.string()) for found in source.found if found.note == ALL_BLANK}
    block = ArrowBlock(list(columns.values()), lambda row: f"row {first_row + row + 1} of the data set")
    return Table("stored", len(columns), list(columns), lambda: iter([block]), 0)


def _shifted(X: Matrix, base: int, inputs: Inputs) -> Matrix:
    """LIBSVM text leaves zeros out, so neither its base nor its width can be told from one file."""
    if base == 0 and inputs.has_serials(X.shape[1] - 1):
        X, base = X.between(1, X.width) if isinstance(X, SparseRows) else X[:, 1:], 1
    shift = 0 if inputs.columns.index_base is None else base - inputs.columns.index_base
    inputs.check_spelt_out(X.shape[1] + shift)
    n_features = inputs.width_for(X.shape[1] + shift)
    if shift == 0 and X.shape[1] == n_features:
        return X
    rows = SparseRows.of(X)
    used = np.unique(rows.columns)
    outside = used[(used + shift < 0) | (used + shift >= n_features)]
    if len(outside):
        first = base - shift
        raise InvalidInput(
            f"The data uses the index {outside[0] + base}, "
            f"and the model's indices run from {first} to {first + n_features - 1}."
        )
    aligned = replace(rows, columns=rows.columns + np.int32(shift), width=n_features)
    return aligned.dense() if n_features <= NARROW else aligned
