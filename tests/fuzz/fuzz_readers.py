"""Coverage-guided fuzzing of the data readers, which `make fuzz` runs.

    python -m tests.fuzz.fuzz_readers scanner|cells|files|arff CORPUS_FOLDER [libFuzzer's flags]

`scanner` holds the LIBSVM scanner to a plain parser; `cells` reads any text as a number, an amount and a date;
`files` opens any bytes as a data file, and `arff` as one that starts like ARFF.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kmdr_service"], exclude=["kmdr_service.formats.readers.libsvm.scan"]):
    from kmdr_service.formats import source
    from kmdr_service.formats.readers.arff import rows as arff_rows  # noqa: F401
    from kmdr_service.formats.readers.libsvm import rows  # noqa: F401
    from kmdr_service.formats.readers.libsvm import scan as libsvm_scan
    from kmdr_service.formats.text import delimited  # noqa: F401
    from tests.fuzz.oracles import check_any_file, check_cell, check_libsvm_scanner

SEEDS = [
    b"# head\n+1 qid:7 1:2 3:-4e-1 # note\r\n-1 2:3\n",
    b'Title,,\n\n,a,"b, c",label\n0,1.5,2,"cat"\n1,3,4,dog\n',
    b"a;b;label;\n1,5;1.234,5;1;\n;;\n2;TRUE;9007199254740993;\n",
    b'# a b y\n 1  2 "x y"\n3\t4 z\n',
    b"id,when,price,town,y\n1,14.03.2021,$3,Oslo,a\n2,,(4.5),NA,b\n3,2021-01-02 3:04,12%,oslo,a\n",
    b"1 3:1 900000:2.5\n-1 7:0 70000:1\n1\n",
]
CELL_SEEDS = [
    b"($1,200.50)",
    "1.200,5- €".encode(),
    b"-1e-3%",
    b"2021-03-14T01:02:03.5+01:00",
    b"Sun, 14 Mar 21 1:02 pm",
    b"3/4/2021",
]
ARFF_SEEDS = [
    b"a real\n@attribute 'b c' {x,'y,\\''}\n@attribute y {0,1}\n@data\n1.5,x,0 % note\n?,'y,\\'',1\n{0 2,2 1}\n",
    b"d date 'yy-MM-dd HH'\n@attribute s string\n@attribute y integer\n@data\n'21-03-14 05',\"a b\",1\n{2 3}\n",
]
OPTIONS = [
    {},
    {"group": 1, "order": 2},
    {"numeric": [1], "date": [2], "blank": [1]},
    {"strict": True},
    {"text": [1]},
    {"categorical": [1]},
    {"label": 1, "weight": 2},
    {"no_label": True, "drop": [2]},
    {"header_line": 1},
]


def fuzz_file(data, path):
    path.write_bytes(data)
    source.BLOCK_CHARACTERS = (16, 1 << 12)[len(data) % 2]
    check_any_file(path, **OPTIONS[len(data) % len(OPTIONS)])


def main():
    target, corpus = sys.argv.pop(1), Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate({"cells": CELL_SEEDS, "arff": ARFF_SEEDS}.get(target, SEEDS)):
        (corpus / f"seed{number}").write_bytes(seed)
    check_libsvm_scanner(SEEDS[0])  # Numba compiles the scanner before its Python form is instrumented
    atheris.instrument_func(libsvm_scan.scan.py_func)
    with tempfile.TemporaryDirectory() as folder:
        targets = {
            "scanner": check_libsvm_scanner,
            "cells": lambda data: check_cell(data.decode(errors="ignore")),
            "files": lambda data: fuzz_file(data, Path(folder) / "data"),
            "arff": lambda data: fuzz_file(b"@relation r\n@attribute " + data, Path(folder) / "data"),
        }
        atheris.Setup(sys.argv, targets[target])
        atheris.Fuzz()


if __name__ == "__main__":
    main()
