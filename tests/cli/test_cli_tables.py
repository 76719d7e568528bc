"""The command line on tables with ids, text, dates and blanks."""

import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support.made_tables import as_csv, graded_customers
from tests.support.processes import clean_environment

pytest_plugins = ["tests.support.commands", "tests.support.servers"]

HEADER = ["ticket", "prediction", "probability_high", "probability_low"]


@pytest.fixture
def trained(kmdr):
    """Leaves m.kmdr, and new.csv with a formula for an id and a new town."""
    Path("customers.csv").write_bytes(as_csv(graded_customers(200)))
    rows = graded_customers(50, seed=1)
    rows.loc[0, ["ticket", "town"]] = "=1+1", "Zug"
    Path("new.csv").write_bytes(as_csv(rows[["grade", "town", "joined", "ticket", "age", "income", "member"]]))
    return kmdr("train customers.csv -o m.kmdr --scaling numeric --probability --seed 1")


def test_training_prints_a_line_for_each_column(trained):
    header, *lines = trained.out.split("\n\n")[0].splitlines()
    assert header.split()[:3] == ["Column", "Kind", "Blanks"]
    assert [line.split()[:3] for line in lines] == [
        ["ticket", "identifier", "0"],
        ["age", "number", "29"],
        ["income", "number", "0"],
        ["member", "number", "0"],
        ["town", "category", "0"],
        ["joined", "date", "0"],
        ["grade", "label", "0"],
    ]
    assert "median" in lines[1] and 'one-hot, 3 values and "other"' in lines[4]


def test_one_message_names_every_faulty_column_and_the_flags_that_settle_them(kmdr):
    rows = [[f"{row}.5", f"0{row % 9 + 1}/03/2021", row % 2] for row in range(40)]
    rows[3][0] = "12o.5"
    Path("t.csv").write_bytes(as_csv(pd.DataFrame(rows, columns=["size", "day", "y"])))
    message = kmdr("train t.csv -o m.kmdr", status=1).err
    assert message.count("kmdr: ") == 1 and not Path("m.kmdr").exists()
    assert all(words in message for words in ("'size'", "line 5", "12o.5", "--numeric", "'day'", "--day-first"))
    assert "number  1" in kmdr("train t.csv -o m.kmdr --numeric size --no-day-first").out


def test_a_table_has_a_header_and_the_ids(kmdr, trained):
    found = kmdr("predict m.kmdr new.csv --output table")
    assert "8 blank cells were filled" in found.err and "(1 in 'town')" in found.err
    table = pd.read_csv(io.StringIO(found.out))
    assert list(table) == HEADER and table.ticket[:2].tolist() == ["'=1+1", "T-1-1"]
    assert table.prediction.tolist() == kmdr("predict m.kmdr new.csv").out.split()

    for name in ("out.csv", "out.tsv", "out.PARQUET"):
        assert kmdr(f"predict m.kmdr new.csv --output table -o {name}").out == ""
    assert Path("out.csv").read_text() == found.out == Path("out.tsv").read_text().replace("\t", ",")
    pd.testing.assert_frame_equal(pd.read_parquet("out.PARQUET"), table.replace("'=1+1", "=1+1"), check_dtype=False)

    kept = pd.read_csv(io.StringIO(kmdr("predict m.kmdr new.csv --output table --keep grade,joined --keep 2").out))
    assert list(kept) == ["grade", "joined", "town", *HEADER[1:]]
    pd.testing.assert_frame_equal(kept.iloc[:, :3], pd.read_csv("new.csv")[["grade", "joined", "town"]])


def test_a_kept_column_is_not_called_unused(kmdr, trained):
    Path("more.csv").write_bytes(as_csv(pd.read_csv("new.csv").assign(prediction=1, note="x")))
    found = kmdr("predict m.kmdr more.csv --output table --keep prediction")
    assert found.out.startswith("prediction_input,prediction,") and "does not use 'note'." in found.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--keep ticket", "add --output table"),
        ("--output table --keep nothing", "nothing"),
        ("--output table -o out.xlsx", ".csv, .tsv or .parquet"),
        ("--categorical town", "the model remembers"),
    ],
)
def test_a_bad_wish_is_refused(kmdr, trained, options, cause):
    refusal = kmdr(f"predict m.kmdr new.csv {options}", status=1)
    assert cause in refusal.err and refusal.out == "" and not list(Path().glob("out*"))


def test_scores_are_against_the_column_named_like_the_models_label(kmdr, trained):
    rows = pd.read_csv("new.csv")
    accuracy = 100 * (rows.grade == kmdr("predict m.kmdr new.csv").out.split()).mean()
    Path("other.csv").write_bytes(as_csv(rows.assign(mark="low")))
    assert f"accuracy {accuracy:.2f} %" in kmdr("predict m.kmdr other.csv").err
    Path("renamed.csv").write_bytes(as_csv(rows.assign(mark=rows.grade).drop(columns="grade")))
    assert "accuracy" not in kmdr("predict m.kmdr renamed.csv").err
    assert f"accuracy {accuracy:.2f} %" in kmdr("predict m.kmdr renamed.csv --label mark").err


def test_a_server_gives_the_same_table(kmdr, trained, server):
    here, there = (kmdr(f"predict m.kmdr new.csv --output table {it}") for it in ("", f"--server {server.url}"))
    pd.testing.assert_frame_equal(*(pd.read_csv(io.StringIO(it.out)) for it in (here, there)), atol=1e-5)
    assert "8 blank cells were filled" in there.err
    model = next(server.client.records("models"))["id"]
    assert kmdr(f"predict {model} new.csv --server {server.url}").out == kmdr("predict m.kmdr new.csv").out


def test_prediction_works_in_an_ascii_locale(kmdr):
    Path("größe.csv").write_text("Nähe,höhe,art\n" + "ü,1,grün\nö,5,雪\n" * 3, encoding="utf-8")
    kmdr("train größe.csv -o m.kmdr --drop Nähe")
    environment = clean_environment(LC_ALL="C", PYTHONUTF8=0, PYTHONCOERCECLOCALE=0)
    environment.pop("PYTHONIOENCODING", None)
    command = [sys.executable, "-m", "kmdr_service", "predict", "m.kmdr", "größe.csv", "--output=table", "--keep=Nähe"]
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    assert done.stdout == "Nähe,prediction\n" + "ü,grün\nö,雪\n" * 3, done.stderr
    assert "accuracy 100.00 %" in done.stderr
