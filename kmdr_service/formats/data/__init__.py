"""One reader for data files: it serves `read_dataset`, uploads, the command line and prediction.

Each format's module, and the library behind it, is imported when a file of that format is opened.
"""

from kmdr_service.formats.data.data_file import DataFile
from kmdr_service.formats.data.in_memory import align_features, frame_for_model, rows_for_model
from kmdr_service.formats.data.limits import DEFAULT_MAX_BYTES
from kmdr_service.formats.data.loading import LoadedData, read_dataset
from kmdr_service.formats.data.opening import open_data, open_for_model
from kmdr_service.formats.data.options import SETTLED_BY_MODEL, ColumnOptions

__all__ = [
    "DEFAULT_MAX_BYTES",
    "SETTLED_BY_MODEL",
    "ColumnOptions",
    "DataFile",
    "LoadedData",
    "align_features",
    "frame_for_model",
    "open_data",
    "open_for_model",
    "read_dataset",
    "rows_for_model",
]
