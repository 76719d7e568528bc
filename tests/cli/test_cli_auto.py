"""`kmdr auto`, and the options and summaries that came with it."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kmdr_service.formats.models.files import read_model
from tests.support.made_models import NARROW_LIBSVM_MODEL

pytest_plugins = ["tests.support.commands"]

QUICK = "--kernel rbf --scaling numeric --seed 1"


@pytest.fixture
def customers(kmdr):
    kmdr("example --table")
    rows = pd.read_csv("customers.csv")[:300]
    rows.to_csv("few.csv", index=False)
    return rows


def run_again(kmdr, summary):
    """Runs the command that ends the summary, with its words as a shell reads them. Returns the words."""
    split = ["bash", "-c", f"printf '%s\\0' {summary.splitlines()[-1]}"]
    program, *words = subprocess.run(split, capture_output=True, check=True, text=True).stdout.split("\0")[:-1]
    assert program == "kmdr"
    kmdr("", *words)
    return words


def assert_same_predictions(kmdr, data, *options):
    first, again = (kmdr(f"predict {it}.kmdr --output table", data, *options).out for it in ("m", "m-again"))
    assert first == again and len(set(first.splitlines())) > 50


def test_a_table_gives_a_summary_and_a_command_for_the_same_model(kmdr, customers):
    result = kmdr("auto few.csv -o m.kmdr --positive-label left --threshold f1 --seed 1")
    assert "The task is classification" in result.err and "--task" in result.err
    model = read_model("m.kmdr")
    auto, baseline = model.report["auto"], model.report["baseline"]
    assert auto["scores"]["auc"] > 0.8
    assert f"{100 * auto['scores']['accuracy']:.2f} %  {100 * baseline['accuracy']:.2f} %" in result.out
    assert "Trivial (always stayed)" in result.out and "recall of left" in result.out
    assert f"left from a probability of {model.threshold:.4g} on" in result.out
    assert f"Tried {len(auto['tried'])} settings" in result.out
    assert len(re.findall(r"(?m)^(?:rbf|exponential) ", result.out)) == 4
    assert re.search(r"matter:\n(calls|plan) +\d", result.out)
    assert "--feature-weights" in run_again(kmdr, result.out)
    assert_same_predictions(kmdr, "new-customers.csv")
    scores = kmdr("predict m.kmdr new-customers.csv").err
    assert "log loss" in scores and "the positive class is left" in scores


@pytest.mark.parametrize(("towns", "option"), [(['it\'s "a", b', "$(false)=1"], "--feature-weights"), (60, "--like")])
def test_the_command_keeps_odd_names_the_column_options_and_a_found_task(kmdr, towns, option):
    random = np.random.default_rng(0)
    town = random.choice(towns if isinstance(towns, list) else [f"town {it}" for it in range(towns)], 400)
    x, noise = random.normal(size=(2, 400))
    rows = pd.DataFrame({"the price": np.sin(2 * x) + 0.1 * noise, "-x": x, "town": town, "-leak": noise})
    rows.assign(other=random.normal(size=400)).to_csv("my table.txt", sep="\t", index=False)
    options = ["--label", "the price", "--drop=-leak", "--separator", "\t", "--test-fraction", "0.25"]
    result = kmdr(f"auto -o m.kmdr {QUICK}", "my table.txt", *options)
    assert "The task is regression, judging by the label; --task classification overrules" in result.err
    assert any(word.startswith(option) for word in run_again(kmdr, result.out))
    assert max(map(len, result.out.splitlines())) < 600
    assert_same_predictions(kmdr, "my table.txt")


def test_what_is_given_is_kept_even_if_it_is_the_default(kmdr, customers):
    result = kmdr(f"train few.csv -o m.kmdr --auto --json {QUICK} --C 1 --no-probability --task classification")
    report = json.loads(result.out)
    assert (report["params"]["C"], report["params"]["probability"]) == (1, False)
    assert {trial["params"]["C"] for trial in report["auto"]["tried"]} == {1}
    assert "judging by" not in result.err


def test_one_class_is_never_found_but_can_be_asked_for(kmdr, customers):
    assert "set --task to 'one_class'" in kmdr("auto few.csv -o m.kmdr --no-label", status=1).err
    result = kmdr("auto few.csv -o m.kmdr --task one_class --nu 0.1 --seed 1")
    assert "Share flagged" in result.out
    run_again(kmdr, result.out)
    assert len({kmdr(f"predict {it}.kmdr few.csv --output scores").out for it in ("m", "m-again")}) == 1


def test_like_yields_to_what_is_given_and_needs_a_report(kmdr):
    kmdr("train test.csv -o m.kmdr -k 2 -m 50 --C 3 --class-weight inner=2")
    params = json.loads(kmdr("train test.csv -o n.kmdr --like m.kmdr --C 5 --json").out)["params"]
    assert params == read_model("m.kmdr").report["params"] | {"C": 5}
    assert "nothing to choose" in kmdr("train test.csv -o n.kmdr --like m.kmdr --auto", status=1).err
    Path("foreign.model").write_text(NARROW_LIBSVM_MODEL)
    assert "no training report" in kmdr("train test.csv -o n.kmdr --like foreign.model", status=1).err


def test_feature_weights_are_numbers_or_pairs(kmdr, customers):
    def weights(*options):
        kmdr("train few.csv -o m.kmdr --scaling numeric", *(f"--feature-weights={it}" for it in options))
        return read_model("m.kmdr").report["params"]["feature_weights"]

    assert weights("1,0,2,3,4,0.5") == [1, 0, 2, 3, 4, 0.5]
    assert weights("town=Oslo=2, age=0.5", "town=0") == {"town=Oslo": 2, "age": 0.5, "town": 0}
    assert "NAME=X" in kmdr("train few.csv -o m.kmdr --feature-weights 1,age=2", status=1).err
    assert "'size'" in kmdr("train few.csv -o m.kmdr --feature-weights size=2", status=1).err


def test_the_ordinary_summary_has_the_trivial_model_and_counts_many_weights(kmdr):
    X = np.random.default_rng(0).normal(size=(400, 200))
    np.savez("wide.npz", X=X, y=np.where(np.arange(400) < 5, 2, X[:, 0] > 0))
    line = "train wide.npz -o m.kmdr -k 8 -m 100 --seed 1 --test-fraction 0.2"
    out = kmdr(line, "--feature-weights=9" + ",0.125" * 199).out
    assert "200 feature weights" in out and "0.125" not in out
    assert re.search(r"Test: +accuracy .* macro F1 .*\nTrivial: +always [01]: accuracy", out)


def test_group_and_order_decide_the_test_rows(kmdr):
    random = np.random.default_rng(0)
    x, y = random.uniform(size=40).repeat(10), random.integers(2, size=40).repeat(10)
    pd.DataFrame({"person": np.arange(400) // 10, "x": x, "y": y}).to_csv("visits.csv", index=False)

    def accuracy(option):
        line = f"train visits.csv -o m.kmdr --gamma 1e7 --test-fraction 0.4 --seed 1 --json {option} person"
        return json.loads(kmdr(line).out)["test"]["accuracy"]

    assert accuracy("--drop") > 0.95 and max(accuracy("--group"), accuracy("--order")) < 0.8


def test_a_race_says_how_many_rows_each_point_reached(kmdr):
    out = kmdr("search train.csv --race --gamma 1e-6,1e-5,1e-4,1 --folds 2 -k 2 -m 100 --seed 1").out
    assert re.search(r"(?m)^gamma +rows ", out) and re.search(r"(?m)^1 +\d+ .* best$", out)


def test_a_class_that_every_sub_sample_holds_has_no_recall_out_of_bag(kmdr):
    y = np.repeat([0, 1], [20, 1_000])
    np.savez("rare.npz", X=np.random.default_rng(0).normal(y, 0.2)[:, None], y=y)
    out = kmdr("train rare.npz -o m.kmdr --class-weight balanced -k 8 -m 100 --seed 1").out
    assert re.search(r"Recall: +0 \(no row is out of bag\), 1 [\d.]+ %", out)
