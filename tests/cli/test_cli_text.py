"""A file of reviews at the command line."""

import pandas as pd

from tests.cli.test_cli_auto import run_again
from tests.support.sparse_rows import reviews

pytest_plugins = ["tests.support.commands"]


def test_auto_trains_on_reviews_and_its_command_gives_the_same_model(kmdr):
    reviews(260)[["review_id", "review", "verdict"]].to_csv("reviews.csv", index=False)
    (new := reviews(40, seed=1)).drop(columns="verdict").to_csv("new.csv", index=False)
    summary = kmdr("auto reviews.csv -o model.kmdr --seed 0").out
    assert "linear" in summary and "hashed words" in summary
    run_again(kmdr, summary)
    for name in ("model", "model-again"):
        kmdr(f"predict {name}.kmdr new.csv --output table -o {name}.csv")
    table = pd.read_csv("model.csv")
    assert table.review_id.equals(new.review_id) and (table.prediction == new.verdict).mean() > 0.9
    pd.testing.assert_frame_equal(table, pd.read_csv("model-again.csv"))
