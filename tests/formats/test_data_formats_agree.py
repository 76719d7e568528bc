"""One table with a column of each kind is read alike from every format and every kind of frame."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from kmdr_service.data.chunks import Chunk
from kmdr_service.formats.frames import open_frame
from kmdr_service.formats.opening import open_data
from kmdr_service.formats.options import ColumnOptions
from tests.support.made_tables import customers

FRAME = customers(60)[0].assign(shop=list("abc") * 20, day=np.arange(60) // 7, y=["stay", "leave"] * 30)
FRAME.loc[[8, 9], "town"], FRAME.loc[10, "joined"] = None, pd.NaT
OPTIONS = ColumnOptions(label="y", group="shop", order="day")


def to_arff(frame, path):
    types = {"ticket": "string", "town": "{Graz,Lima,Oslo,Pune,Turku}", "joined": "date yyyy-MM-dd", "shop": "string"}
    types["y"] = "{stay,leave}"
    header = "".join(f"@attribute {name} {types.get(name, 'numeric')}\n" for name in frame)
    path.write_text(f"@relation r\n{header}@data\n{frame.to_csv(index=False, header=False, na_rep='?')}")


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", decimal=",", date_format="%d.%m.%Y"),
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "arff": to_arff,
}
FRAMES = {
    "pandas": pd.DataFrame,
    "polars": lambda frame: pytest.importorskip("polars").from_pandas(frame),
    "arrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("way", [*WRITERS, *FRAMES])
def test_the_same_rows_and_columns(tmp_path, way):
    if way in WRITERS:
        WRITERS[way](FRAME, tmp_path / f"data.{way}")
    file = open_data(tmp_path / f"data.{way}", OPTIONS) if way in WRITERS else open_frame(FRAMES[way](FRAME), OPTIONS)
    rows, towns = Chunk.join(list(file.chunks())), ["", "Graz", "Lima", "Oslo", "Pune", "Turku"]
    assert (file.columns.names, file.columns.levels) == (["age", "income", "member", "town", "joined"], {"town": towns})
    days = (FRAME.joined - pd.Timestamp(0)).dt.days
    expected = np.column_stack([FRAME.age, FRAME.income, FRAME.member, FRAME.town.fillna("").map(towns.index), days])
    np.testing.assert_array_equal(rows.X, expected)
    assert [found.blanks for found in file.columns.found] == FRAME.isna().sum().tolist()
    assert (rows.y.tolist(), rows.ids["ticket"].tolist()) == (FRAME.y.tolist(), FRAME.ticket.tolist())
    assert (pd.factorize(rows.groups)[0].tolist(), rows.order.tolist()) == ([0, 1, 2] * 20, FRAME.day.tolist())
