"""One cell as a number or an amount."""

import math
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kmdr_service.formats.tables.numbers import parse_number
from tests.fuzz.oracles import check_cell

FORMS = {"{}": 1, "+{}": 1, "-{}": -1, "\u2212{}": -1, "{}-": -1, "({})": -1, "${}": 1, "-${}": -1, "(${})": -1}
FORMS |= {"{} €": 1, "-{}\u00a0€": -1, "CHF {}": 1, "{}%": Decimal("0.01"), "-{} %": Decimal("-0.01")}


@settings(max_examples=200)
@given(
    value=st.decimals(0, 10**20, places=3),
    marks=st.sampled_from([".", ".,", ". ", ".'", ",", ",.", ",\u202f"]),
    form=st.sampled_from(list(FORMS)),
)
def test_any_amount_is_rounded_once(value, marks, form):
    digits = f"{value:,f}".translate({ord("."): marks[0], ord(","): marks[1:]})
    assert parse_number(form.format(digits), marks[0]) == float(value * FORMS[form])


@pytest.mark.parametrize(
    "text", ["", ".", "$", "12o.5", "1,20", "1.2.3", "(3", "-(3)", "-3-", "3-4", "$3%", "1_000", "0x1"]
)
def test_what_only_resembles_a_number(text):
    assert math.isnan(parse_number(text, "."))


PIECES = [*"0123456789.,-+e:/T %$()'", "20", "000", "2021", "-03", "Mar", "pm", "Z", "true", "inf", "\u2212"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
@example("2021-03-14 01:02:03.5")
@example("1'000,5")
def test_the_quick_and_the_careful_reading_of_any_cell_agree(text):
    check_cell(text)
