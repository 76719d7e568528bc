"""Coverage-guided fuzzing of the data readers, which `make fuzz` runs.

    python -m tests.fuzz.fuzz_readers scanner|files CORPUS_FOLDER [libFuzzer's flags]

`scanner` holds the LIBSVM scanner to a plain parser; `files` opens any bytes as a data file.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kmdr_service"], exclude=["kmdr_service.formats.readers.libsvm.scan"]):
    from kmdr_service.formats import source
    from kmdr_service.formats.readers.libsvm import rows  # noqa: F401
    from kmdr_service.formats.readers.libsvm import scan as libsvm_scan
    from kmdr_service.formats.text import delimited  # noqa: F401
    from tests.fuzz.oracles import check_any_file, check_libsvm_scanner

SEEDS = [
    b"# head\n+1 qid:7 1:2 3:-4e-1 # note\r\n-1 2:3\n",
    b'Title,,\n\n,a,"b, c",label\n0,1.5,2,"cat"\n1,3,4,dog\n',
    b"a;b;label;\n1,5;1.234,5;1;\n;;\n2;TRUE;9007199254740993;\n",
    b'# a b y\n 1  2 "x y"\n3\t4 z\n',
]
OPTIONS = [{}, {"categorical": [1]}, {"label": 1, "weight": 2}, {"no_label": True, "drop": [2]}, {"header_line": 1}]


def fuzz_file(data, path):
    path.write_bytes(data)
    source.BLOCK_CHARACTERS = (16, 1 << 12)[len(data) % 2]
    check_any_file(path, **OPTIONS[len(data) % len(OPTIONS)])


def main():
    target, corpus = sys.argv.pop(1), Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS):
        (corpus / f"seed{number}").write_bytes(seed)
    check_libsvm_scanner(SEEDS[0])  # Numba compiles the scanner before its Python form is instrumented
    atheris.instrument_func(libsvm_scan.scan.py_func)
    with tempfile.TemporaryDirectory() as folder:
        targets = {"scanner": check_libsvm_scanner, "files": lambda data: fuzz_file(data, Path(folder) / "data")}
        atheris.Setup(sys.argv, targets[target])
        atheris.Fuzz()


if __name__ == "__main__":
    main()
