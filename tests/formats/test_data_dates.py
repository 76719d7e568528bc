"""A date gives the same days since 1970, however it is written or stored."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmdr_service.formats.frames import frame_for_model, open_frame
from kmdr_service.formats.loading import read_dataset
from kmdr_service.formats.tables.dates import parse_date
from kmdr_service.formats.tables.in_memory import rows_for_model
from kmdr_service.model.inputs import Inputs
from tests.support.data_files import for_model, read, refusal, table, verdicts

DATES = [date(2021, 3, 14), date(2020, 2, 29), date(2021, 4, 3), date(1999, 12, 31)]
DAYS = [[(day - date(1970, 1, 1)).days] for day in DATES]
SPELLINGS = ["%Y-%m-%d", "%d.%m.%Y", "%-m/%-d/%Y", "%-d %b %Y", "%d/%m/%y", "%Y/%m/%d", "%d-%b-%y", "%A, %B %-d, %Y"]
STAMPS = pd.Series(pd.to_datetime(DATES))
TYPED = {
    "dates": pd.Series(DATES),
    "seconds": STAMPS.astype("datetime64[s]"),
    "nanoseconds": STAMPS.astype("datetime64[ns]"),
    "with a zone": STAMPS.dt.tz_localize(UTC).dt.tz_convert(timezone(timedelta(hours=-5))),
}


@pytest.fixture
def training(tmp_path):
    return read(tmp_path, table(when=DATES), "training")


@pytest.mark.parametrize("spelling", [*SPELLINGS, "%Y-%m-%dT01:00:00+01:00", "%m/%d/%Y 12:00 AM"])
def test_every_spelling_in_training_and_in_prediction(tmp_path, training, spelling):
    cells = [day.strftime(spelling) for day in DATES]
    data = read(tmp_path, table(when=cells))
    assert (data.X.tolist(), verdicts(data)["when"]) == (DAYS, ("date", 0))
    assert for_model(tmp_path, training, table(when=cells))[0] == DAYS
    assert rows_for_model([[cell] for cell in cells], Inputs(training.columns, 1, fills=True)).tolist() == DAYS


@pytest.mark.parametrize("dtype", TYPED)
def test_every_type_in_training_and_in_prediction(tmp_path, training, dtype):
    frame = pd.DataFrame({"when": TYPED[dtype]})
    assert next(open_frame(frame).chunks()).X.tolist() == DAYS
    assert frame_for_model(frame, Inputs(training.columns, 1, fills=True)).tolist() == DAYS
    frame.assign(y=1).to_parquet(tmp_path / "data")
    assert (
        read_dataset(tmp_path / "data").X.tolist() == read_dataset(tmp_path / "data", like=training).X.tolist() == DAYS
    )


def test_the_dates_of_a_spreadsheet(tmp_path, training):
    pd.DataFrame({"when": STAMPS, "y": 1}).to_excel(path := tmp_path / "data.xlsx", index=False)
    assert read_dataset(path).X.tolist() == read_dataset(path, like=training).X.tolist() == DAYS


@pytest.mark.parametrize(("day_first", "days"), [(True, [[1], [33]]), (False, [[31], [60]])])
def test_day_first_settles_what_no_cell_does_and_prediction_keeps_it(tmp_path, training, day_first, days):
    text = table(when=["02/01/1970", "03/02/1970"])
    for like in (None, training):
        assert "line 2, column 'when': '02/01/1970' may have" in (message := refusal(tmp_path, text, like=like))
        assert "`day_first`" in message
    data = read(tmp_path, text, day_first=day_first)
    assert data.X.tolist() == for_model(tmp_path, data, text)[0] == days


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (
            ["14/03/2021", "01/02/2021", "03/15/2021"],
            "line 4, column 'when': '03/15/2021' has day and month in another",
        ),
        ([f"2021-03-{day:02}" for day in range(10, 33)], "line 24, column 'when': '2021-03-32' is not a date"),
    ],
)
def test_a_cell_that_does_not_fit_its_column_is_refused(tmp_path, cells, words):
    assert words in refusal(tmp_path, table(when=cells))


def test_the_option_date_reads_digits_and_makes_other_cells_blanks(tmp_path):
    assert verdicts(read(tmp_path, table(when=[19700102, 19700201])))["when"] == ("number", 0)
    data = read(tmp_path, table(when=[19700102, "soon", 19700201]), date="when")
    np.testing.assert_array_equal(data.X, [[1], [np.nan], [31]])


@pytest.mark.parametrize("text", ["May", "1.2.10", "10-14", "1/2", "2021", "31/02/2021", "Market 2021", "25:00", "3rd"])
def test_what_only_resembles_a_date(text):
    assert np.isnan(parse_date(text, day_first=True))


@given(
    moment=st.datetimes(datetime(1950, 1, 1), datetime(2049, 12, 31)).map(lambda it: it.replace(microsecond=0)),
    spelling=st.sampled_from(SPELLINGS),
    clock=st.sampled_from([" %H:%M:%S", " %-I:%M:%S %p", " %H:%M:%S%z", " %H:%M:%S.000 %z"]),
    minutes=st.integers(-48, 56).map(lambda quarters: 15 * quarters),
    case=st.sampled_from([str, str.upper, str.lower]),
)
def test_round_trip(moment, spelling, clock, minutes, case):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)) if "%z" in clock else UTC)
    days = parse_date(case(moment.strftime(spelling + clock)), day_first=not spelling.startswith("%-m"))
    assert days * 86_400 == pytest.approx(moment.timestamp(), abs=1e-3)
