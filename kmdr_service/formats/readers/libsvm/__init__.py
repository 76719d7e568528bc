"""LIBSVM and SVMlight text."""

import re
from itertools import islice

from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.readers import Request

STAGE = "text"
_PAIR = re.compile(rb'(?:[0-9]+|qid):(?:[^\s,;|"]*|[-+]?[0-9]+,[0-9]+)|[\w.-]+:[-+.0-9]+')


def is_own(request: Request) -> bool:
    """Whether most of the first lines that have several words go on with index:value."""
    source, inputs = request.source, request.inputs
    if request.options.separator is not None:
        return False
    text = re.sub(rb"#.*", b"", request.head.text)
    lines = [match[0] for match in islice(re.finditer(rb"\S.*", text), 100)]
    # The first two words and the last.
    telling = [
        line.split(maxsplit=2)[:2] + line.rsplit(maxsplit=1)[1:] for line in lines if re.search(rb"[:,;]|\s\S", line)
    ]
    n_sparse = sum(bool(_PAIR.fullmatch(words[-1]) and any(map(_PAIR.fullmatch, words[:2]))) for words in telling)
    if not telling and inputs and inputs.columns.index_base is not None and inputs.n_features > 1:
        return True  # rows of zeros: labels alone
    if source.suffixes & {"libsvm", "svm", "svmlight"}:
        return n_sparse > 0 or not telling
    if source.suffixes & {"csv", "tsv"}:  # where 12:30 is more likely a time of day
        return 0 < n_sparse == len(telling)
    return n_sparse > 0 and n_sparse * 2 >= len(telling)


def read(request: Request) -> DataFile:
    from kmdr_service.formats.readers.libsvm.rows import open_libsvm

    return open_libsvm(request.source, request.options, request.inputs)
