"""A data frame with text, dates or blanks as training rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.estimators.array_types import is_dask
from kmdr_service.formats.frames import frame_for_model, open_frame, open_frames
from kmdr_service.formats.options import parse_options
from kmdr_service.formats.tables.cells import as_prose
from kmdr_service.model.inputs import Inputs


def read_frame(frame: Any, options: Mapping[str, Any], client: Any) -> tuple[Any, Columns]:
    """The coded matrix, a Dask array for a Dask frame, and what its columns are."""
    given = parse_options(dict(options))
    if given.label is not None or given.weight is not None:
        raise InvalidInput("columns takes neither `label` nor `weight`: pass them as y and sample_weight")
    if given.group is not None or given.order is not None:
        raise InvalidInput("columns takes neither `group` nor `order`: pass them to fit as groups and order")
    if not is_dask(frame):
        file = open_frame(frame, given)
        return np.concatenate([chunk.X for chunk in file.chunks()]), file.columns

    import dask
    import dask.array as da

    partitions, lengths = frame.to_delayed(), dict[int, int]()

    def parts() -> Iterator[Any]:
        """Kinds are found in this process, which holds one partition at a time."""
        for number, partition in enumerate(partitions):
            part = partition.compute(scheduler=client or "threads")
            lengths[number] = len(part)
            yield part

    file = open_frames(parts, given)
    code = dask.delayed(_Coder(Inputs(file.columns, file.n_features, fills=True)), name="code")  # type: ignore[attr-defined]
    shapes = ((lengths[number], file.n_features) for number in range(len(partitions)))
    blocks = [da.from_delayed(code(part), shape, np.float64) for part, shape in zip(partitions, shapes, strict=True)]
    return da.concatenate(blocks), file.columns


def text_column(cells: Any) -> pa.Table:
    name = getattr(cells, "name", None)
    texts = [as_prose(cell).encode(errors="replace").decode() for cell in cells]
    return pa.table({name if isinstance(name, str) and name else "text": pa.array(texts, pa.string())})


class _Coder:
    """Not a partial function, whose arguments Dask would take apart."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def __call__(self, part: Any) -> Any:
        return frame_for_model(part, self._inputs)
