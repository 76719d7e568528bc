import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kmdr_service.backends import has_gpu
from kmdr_service.cli import COMMANDS, console
from kmdr_service.formats.models.files import read_model
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.service.settings import Settings
from kmdr_service.training.params import Params
from tests.support.made_models import NARROW_LIBSVM_MODEL
from tests.support.processes import clean_environment, started

pytest_plugins = ["tests.support.commands"]

SMALL = "-k 8 -m 200 --seed 1"


def column(path, index):
    return [row[index] for row in csv.reader(Path(path).read_text().splitlines()[1:])]


def numbers(text):
    return np.loadtxt(io.StringIO(text), delimiter=",")


def test_example_writes_its_files_and_spares_other_data(kmdr):
    assert kmdr("example new/rings").out.split() == ["new/rings/train.csv", "new/rings/test.csv"]
    assert Path("new/rings/test.csv").read_text().startswith("x1,x2,label\n")
    assert (len(column("train.csv", 2)), len(column("test.csv", 2))) == (20_000, 2_000)
    kmdr("example")
    Path("test.csv").write_text("mine")
    assert "test.csv exists" in kmdr("example", status=1).err
    assert Path("test.csv").read_text() == "mine"


def test_train_then_predict(kmdr, device):
    trained = kmdr(f"train train.csv -o m.kmdr --device {device} {SMALL}")
    assert "20,000 rows of 2 features (csv); the label is column 'label'" in trained.err
    assert f"inner ({column('train.csv', 2).count('inner'):,})" in trained.err
    assert "mean rule" in trained.out
    assert f"gamma={read_model('m.kmdr').report['params']['gamma']} " in trained.out
    assert f"Device:     {device}" in trained.out

    predicted = kmdr(f"predict m.kmdr test.csv --device {device}")
    labels = np.array(predicted.out.splitlines())
    accuracy = np.mean(labels == column("test.csv", 2))
    assert accuracy > 0.96
    assert f"accuracy {100 * accuracy:.2f} %" in predicted.err

    scores = kmdr("predict m.kmdr test.csv --output scores")
    assert "positive score means outer" in scores.err
    np.testing.assert_array_equal(numbers(scores.out) > 0, labels == "outer")

    shuffled = zip(column("test.csv", 1), column("test.csv", 0), strict=True)
    Path("bare.csv").write_text("x2;x1\n" + "\n".join(map(";".join, shuffled)), encoding="utf-16")
    bare = kmdr(f"predict m.kmdr bare.csv -o out.txt --encoding utf-16 --device {device}")
    assert (bare.out, Path("out.txt").read_text()) == ("", predicted.out)
    assert "accuracy" not in bare.err


def test_refined_model_with_probabilities_and_a_test_score(kmdr):
    trained = kmdr(f"train test.csv -o m.kmdr --refine --probability --test-fraction 0.25 {SMALL}")
    assert "exact" in trained.out
    assert "duality gap" in trained.out
    assert "on 500 rows" in trained.out
    predicted = kmdr("predict m.kmdr test.csv --output probabilities")
    assert "the columns are inner, outer" in predicted.err
    np.testing.assert_allclose(numbers(predicted.out).sum(axis=1), 1)
    likeliest = np.array(["inner", "outer"])[numbers(predicted.out).argmax(axis=1)]
    assert likeliest.tolist() == kmdr("predict m.kmdr test.csv").out.split()


def test_regression_and_one_class(kmdr):
    Path("line.csv").write_text("y,x\n" + "".join(f"{2 * x + 1},{x}\n" for x in np.linspace(0, 1, 50)))
    kmdr("train line.csv -o r.kmdr --task regression --label y --kernel linear --C 100 --epsilon 0.001")
    predicted = kmdr("predict r.kmdr line.csv")
    np.testing.assert_allclose(numbers(predicted.out), np.linspace(1, 3, 50), atol=0.01)
    assert "RMSE" in predicted.err

    kmdr(f"train train.csv -o o.kmdr --task one_class --nu 0.1 {SMALL}")
    assert np.mean(numbers(kmdr("predict o.kmdr test.csv").out) == -1) == pytest.approx(0.1, abs=0.04)


def test_options_reach_the_parameters_and_columns(kmdr):
    rows = [f"{row},{row % 3},{'red' if row % 2 else 'blue'},{row / 10},1,{1 if row > 9 else -1}" for row in range(20)]
    Path("t.csv").write_text("\n".join(['id,"a, b",colour,x,w,y', *rows]))
    options = "--kernel poly --coef0 -1e-3 --class-weight -1=2,1=0.5 --scaling none --categorical colour --weight w"
    report = json.loads(kmdr(f"train t.csv -o m.kmdr --json {options} --drop", 'id,"a, b"').out)
    expected = {"kernel": "poly", "coef0": -1e-3, "class_weight": {"-1": 2, "1": 0.5}, "scaling": None}
    assert expected.items() <= report["params"].items()
    assert read_model("m.kmdr").columns.feature_names == ["colour=blue", "colour=red", "x"]


def test_search_prints_the_table_and_keeps_the_best(kmdr):
    found = kmdr(f"search test.csv --kernel linear,rbf --C 1 --C 4 --scaling none,minmax --folds 2 -o m.kmdr {SMALL}")
    header, *rows = (line.split() for line in found.out.split("\n\n")[1].splitlines())
    assert header == ["C", "kernel", "scaling", "balanced_accuracy", "std"]
    assert len({tuple(row[:3]) for row in rows}) == 8
    (best,) = (row for row in rows if row[-1] == "best")
    assert float(best[3]) == max(float(row[3]) for row in rows)
    params = read_model("m.kmdr").report["params"]
    assert (params["C"], params["kernel"]) == (float(best[0]), "rbf")


def test_exported_libsvm_model_predicts_the_same(kmdr):
    Path("d.svm").write_text("1 1:1 2:1\n2 1:-1\n3 2:-2\n1 1:2 2:1\n")
    kmdr("train d.svm -o m.kmdr --C 100")
    kmdr("export m.kmdr --format libsvm -o m.model")
    assert Path("m.model").read_text().startswith("svm_type c_svc")
    assert kmdr("predict m.model d.svm").out == kmdr("predict m.kmdr d.svm").out == "1\n2\n3\n1\n"
    assert numbers(kmdr("predict m.kmdr d.svm --output scores").out).shape == (4, 3)


def test_labels_stay_text_on_terminals_and_in_spreadsheets(kmdr):
    labels = ["=1+1", "-", "a,b", "\x1b[2J", "-2+3"]
    Path("t.csv").write_text("x,y\n" + "".join(f'{x},"{label}"\n' for x, label in enumerate(labels)))
    assert "\x1b" not in "".join(kmdr("train t.csv -o m.kmdr --C 100")[1:])
    assert [label for (label,) in csv.reader(io.StringIO(kmdr("predict m.kmdr t.csv").out))] == labels
    kmdr("predict m.kmdr t.csv -o out.csv")
    assert Path("out.csv").read_text() == "'=1+1\n-\n\"a,b\"\n\x1b[2J\n'-2+3\n"


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("train missing.csv -o m", 1, "missing.csv: no such file"),
        ("train test.csv", 2, "required: -o"),
        ("train test.csv -o m --gam 1", 2, "unrecognized arguments: --gam"),
        ("train test.csv -o m --C 0", 1, "C: "),
        ("train test.csv -o m --C nan", 1, "C: "),
        ("train test.csv -o m -k many", 1, "n_subsamples: "),
        ("train test.csv -o m --kernel cubic", 1, "'rbf'"),
        ("train test.csv -o m --class-weight inner", 1, "LABEL=X"),
        ("train test.csv -o m --test-fraction 1", 1, "test_fraction: "),
        ("train test.csv -o m --label nope", 1, "nope"),
        ("train test.csv -o m --label x1", 1, "regression"),
        ("train test.csv -o nowhere/m", 1, "no folder nowhere"),
        ("train test.csv -o scratch", 1, "is a folder"),
        ("train test.csv -o ./test.csv", 1, "overwrite an input"),
        ("train one.svm -o m", 1, "class"),
        ("train test.csv -o m --server localhost", 1, "http://"),
        ("search test.csv --C 1,x", 1, "C: "),
        ("search test.csv --folds 1", 1, "folds: "),
        ("predict missing test.csv", 1, "missing"),
        ("predict test.csv test.csv", 1, "model file"),
        ("export test.csv --format pickle -o m", 2, "invalid choice"),
        ("serve --port 99999", 1, "port: "),
        ("demo missing.csv", 1, "missing.csv: no such file"),
        ("fit", 2, "invalid choice"),
    ],
)
def test_bad_input_gets_one_message(kmdr, line, status, cause):
    Path("one.svm").write_text("3 1:1\n3 1:2\n")
    refusal = kmdr(line, status=status)
    assert refusal.out == ""
    assert refusal.err.count("kmdr: ") == 1
    assert cause in refusal.err.splitlines()[-1]
    assert not Path("m").exists()


def test_missing_gpu_is_refused(kmdr):
    if has_gpu():
        pytest.skip("there is a GPU")
    assert "'cuda' was asked for" in kmdr("train test.csv -o m --device cuda", status=1).err


def test_failed_prediction_leaves_the_earlier_output(kmdr):
    kmdr(f"train test.csv -o m.kmdr {SMALL}")
    Path("out.txt").write_text("earlier")
    Path("bad.csv").write_text("x1,x2\n1,2\n3,?\n")
    assert "x2" in kmdr("predict m.kmdr bad.csv -o out.txt", status=1).err
    assert "--probability" in kmdr("predict m.kmdr test.csv -o out.txt --output probabilities", status=1).err
    assert Path("out.txt").read_text() == "earlier"


def test_help_offers_every_described_field_but_the_key(kmdr):
    assert all(summary.split()[0] in kmdr(f"{name} --help").out for name, summary in COMMANDS.items())
    for command, description in [("train", Params), ("train", ColumnOptions), ("serve", Settings)]:
        offered = kmdr(f"{command} --help").out
        missing = {name for name in description.model_fields if f"--{name.replace('_', '-')}" not in offered}
        assert missing == {"api_key"} & set(description.model_fields)


def test_serve_options_win_over_variables(kmdr, monkeypatch):
    served = []
    monkeypatch.setattr("kmdr_service.api.server.serve", served.append)
    monkeypatch.setenv("KMDR_PORT", "9001")
    monkeypatch.setenv("KMDR_WORKERS", "3")
    kmdr("serve --port 9002 --max-upload-bytes 1MiB --allowed-hosts a,b")
    (settings,) = served
    assert (settings.port, settings.workers, settings.max_upload_bytes) == (9002, 3, 2**20)
    assert settings.allowed_hosts == ["a", "b"]


@pytest.mark.parametrize(("is_terminal", "shown"), [(True, "solve  50%|"), (False, "solve: 50%\n")])
def test_long_work_shows_progress(monkeypatch, is_terminal, shown):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(console, "QUIET_SECONDS", 0)
    monkeypatch.setattr(console, "REDRAW_SECONDS", 0)
    monkeypatch.setattr(console, "LOG_SECONDS", -1)
    with console.ProgressBar() as bar:
        bar.show_training({"stage": "solve", "fraction": 0.5})
    assert shown in stderr.getvalue()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kmdr_service", "train", "--help"]
    shown = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "kmdr_service.cli" in imported
    assert not imported & {"sklearn", "distributed", "fastapi", "cupy", "pyarrow"}


def test_a_closed_pipe_ends_quietly(kmdr):
    kmdr(f"train test.csv -o m.kmdr {SMALL}")
    command = [sys.executable, "-m", "kmdr_service", "predict", "m.kmdr", "train.csv", "--output=scores"]
    with started(command, env=clean_environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert np.isfinite(float(process.stdout.readline()))
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_a_libsvm_model_takes_wider_rows(kmdr, device):
    Path("model").write_text(NARROW_LIBSVM_MODEL)
    Path("rows.svm").write_text("1 1:1 2:0.6 3:0.8\n")
    Path("rows.csv").write_text("1;0,6;0,8\n", encoding="utf-16")
    expected, scores = pytest.approx(np.exp(-1) - np.exp(-5), abs=1e-5), f"--output scores --device {device}"
    sparse = kmdr(f"predict model rows.svm {scores}")
    assert float(sparse.out) == expected and "Warning: The rows have 3 features" in sparse.err
    assert "--n-features has only 2" in kmdr("predict model rows.svm --n-features 2", status=1).err
    table = f"predict model rows.csv {scores} --encoding utf-16 --decimal ,"
    assert "--n-features" in kmdr(table, status=1).err
    dense = kmdr(f"{table} --n-features 3")
    assert float(dense.out) == expected and "Warning" not in dense.err
