"""A module or package for each format of data file. To add a format, add one that defines:

    STAGE               when it is asked: "binary" formats first, then "text", and "last" the one that takes any text
    is_own(request)     whether the file is in its format, by `request.source.signature` or, for text, `request.head`
    read(request)       a Table, whose columns are then treated like any other's, or a finished DataFile

All are imported to be asked, so a reader imports a heavy library, or its own submodules that do, inside `read`.
"""

from dataclasses import dataclass
from functools import cached_property

from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.source import Lines, Source
from kmdr_service.model.inputs import Inputs

FORMATS = "LIBSVM text, CSV, ARFF, Parquet, .xlsx, .npz or .npy"


@dataclass(frozen=True)
class Request:
    source: Source
    options: ColumnOptions
    inputs: Inputs | None  # of the model, if the file is read for prediction
    keeps: bool = False  # whether columns are named to stand beside the predictions

    @cached_property
    def head(self) -> Lines:
        return self.source.head()
