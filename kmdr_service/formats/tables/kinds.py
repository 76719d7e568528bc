"""Decides what each column is, from what the survey counted."""

from dataclasses import dataclass, field

from kmdr_service.data.columns import FoundColumn, Kind
from kmdr_service.data.text import WORDS_OF_TEXT
from kmdr_service.formats.limits import MAX_LEVELS
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.tables.cells import is_id_name, quoted
from kmdr_service.formats.tables.dates import FIRST_SHORT_YEAR
from kmdr_service.formats.tables.faults import Cell, Fault, not_a_number
from kmdr_service.formats.tables.levels import level_key, levels_of
from kmdr_service.formats.tables.profile import MANY, Profile, Sort
from kmdr_service.formats.tables.survey import Survey

ALL_BLANK = "all blank"
_FILLED: tuple[Sort, ...] = ("number", "date", "broken", "misspelt", "word")
_OPTION = {"number": "numeric", "date": "date"}


@dataclass
class Kinds:
    """The verdicts on a table's columns, but for its label and weights. They hold only if there are no `faults`."""

    survey: Survey
    options: ColumnOptions
    found: dict[int, FoundColumn] = field(default_factory=dict)
    levels: dict[str, list[str]] = field(default_factory=dict)
    dates: dict[str, bool | None] = field(default_factory=dict)
    coerced: list[str] = field(default_factory=list)
    faults: dict[int, Fault] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        survey = self.survey
        self._may_find_ids = not survey.is_plain and not self.options.strict
        for column in survey.roles.features:
            given = survey.given.get(column)
            if given in ("number", "date") and survey.roles.given.get(column) and not self.options.strict:
                self.coerced.append(survey.table.name(column))
            if column in survey.profiles:
                self._decide(survey.profiles[column], given)
            elif given == "categorical":
                self._settle(column, "category", survey.blanks[column], _values(len(survey.categories[column])))
            elif given in ("identifier", "text"):
                # A format that declares strings does not tell names from prose.
                is_wordy = survey.words[column] >= WORDS_OF_TEXT * (survey.n_rows - survey.blanks[column]) > 0
                is_text = given == "text" and (is_wordy or column in survey.roles.given)
                self._settle(column, "text" if is_text else "identifier", survey.blanks[column])
            else:
                self._numbers(column)

    def _settle(self, column: int, kind: Kind, blanks: int, note: str = "") -> None:
        self.found[column] = FoundColumn(self.survey.table.name(column), kind, blanks, note)

    def _refuse(self, column: int, cell: Cell, what: str) -> None:
        self.faults.setdefault(column, Fault(column, cell.row, what))

    def _refuse_strictly(
        self, column: int, cell: Cell, advice: str = "Correct the cell, name the column in `drop`"
    ) -> None:
        self._refuse(column, cell, f"{not_a_number(cell.text, self.survey.decimal)} {advice}, or leave out `strict`.")

    def _numbers(self, column: int) -> None:
        """A column of nothing but numbers, amounts and blanks."""
        survey = self.survey
        blanks, units, is_named = survey.blanks[column], survey.units.get(column, {}), column in survey.roles.given
        if self.options.strict and (cell := (survey.first_blank if is_named else survey.first_odd).get(column)):
            self._refuse_strictly(column, cell)
        currencies = sorted(cell for unit, cell in units.items() if unit not in ("", "%"))
        if len(currencies) > 1 and not is_named:
            what = f"{quoted(currencies[1].text)} is in another currency than {quoted(currencies[0].text)}."
            self._refuse(
                column, currencies[1], f"{what} To take the numbers as they are, name the column in `numeric`."
            )
        # The columns of an array have no names to be found by, so none can be left out.
        if blanks == survey.n_rows and not is_named and not survey.table.is_array:
            self._settle(column, "dropped", blanks, ALL_BLANK)
        elif self._may_find_ids and not is_named and survey.counts_rows(column):
            self._settle(column, "identifier", blanks, "numbers the rows")
        else:
            self._settle(column, "number", blanks, _units(set(units)) if units else "")

    def _decide(self, profile: Profile, given: str | None) -> None:
        column, rows = profile.column, profile.rows
        if profile.total and not given and not self.options.strict:
            what = f"{quoted(profile.total.text)} marks a row of totals. Remove the row or, if it is data,"
            self._refuse(column, profile.total, f"{what} name the column in `categorical` or `id`.")
        if self.options.strict and column not in self.survey.roles.given and given != "category":
            is_text = not rows["number"] and not rows["misspelt"]
            cell = self.survey.first_odd.get(column) or min(profile.first.values())
            if is_text:
                self._refuse_strictly(column, cell, "Name the column in the option `drop`, `categorical` or `label`")
            self._refuse_strictly(column, cell)
        sort: Sort = "date" if given == "date" or (not given and rows["date"] > rows["number"]) else "number"
        strays: list[Sort] = [other for other in _FILLED if other != sort and rows[other]]
        if given == "category" or (not given and _is_text(profile, self.survey.table.name(column), sort, strays)):
            self._text(profile, is_category=given == "category")
            return
        notes = [self._date_order(profile) if sort == "date" else _units(profile.units)]
        n_strays = sum(rows[other] for other in strays)
        if strays:
            notes.append(self._strays(profile, sort, min(profile.first[other] for other in strays), n_strays))
        if self.options.strict and rows["blank"]:
            self._refuse_strictly(column, profile.first["blank"])
        self._settle(
            column, "date" if sort == "date" else "number", rows["blank"] + n_strays, ", ".join(filter(None, notes))
        )

    def _strays(self, profile: Profile, sort: Sort, cell: Cell, count: int) -> str:
        """Cells that are no numbers among numbers, or no dates among dates. Returns a note."""
        name = self.survey.table.name(profile.column)
        what = not_a_number(cell.text, profile.decimal) if sort == "number" else f"{quoted(cell.text)} is not a date."
        if name not in self.coerced:
            more = f" The column has {count:,} such cells." * (count > 1)
            advice = (
                f"Correct the cell, or name the value in the option `blank`, or the column in `{_OPTION[sort]}` "
                "(such cells are then blanks), `id` or `drop`."
            )
            self._refuse(profile.column, cell, f"{what}{more} {advice}")
        elif not profile.rows[sort]:
            self._refuse(profile.column, cell, f"{what} Nor is any other cell. Leave it out of `{_OPTION[sort]}`.")
        note = f"{count:,} other cell{'s' * (count > 1)} read as blank"
        self.warnings.append(f"The column {quoted(name)} has {note}, such as {quoted(cell.text)}.")
        return note

    def _date_order(self, profile: Profile) -> str:
        order, column, name = profile.order, profile.column, self.survey.table.name(profile.column)
        day_first = self.dates[name] = order.day_first(self.options.day_first)
        if doubt := order.doubt(column, self.options.day_first):
            self.faults.setdefault(column, doubt)
        if profile.doubtful_century:
            self.warnings.append(
                f"The column {quoted(name)} has dates like {quoted(profile.doubtful_century)}, "
                f"whose two digits are read as a year from {FIRST_SHORT_YEAR} to {FIRST_SHORT_YEAR + 99}. "
                "If that is wrong, save the years with four digits."
            )
        return order.note(day_first)

    def _text(self, profile: Profile, *, is_category: bool) -> None:
        column, name, n_filled = (
            profile.column,
            self.survey.table.name(profile.column),
            profile.n_rows - profile.n_empty,
        )
        is_wordy = profile.n_words >= WORDS_OF_TEXT * n_filled > 0
        if profile.values is None:
            self._settle(column, "text" if is_wordy else "identifier", profile.n_empty, "too many different values")
            return
        n_values = len(set(map(level_key, profile.values)))
        n_texts = n_values - ("" in profile.values)
        # A few rows show few repeats, even of a category.
        is_telling = n_texts > 20 or n_texts == n_filled >= 5 or is_id_name(name)
        if not is_category and is_telling and is_wordy and n_texts * 2 > n_filled:
            self._settle(column, "text", profile.n_empty, "mostly distinct")
        elif not is_category and is_telling and n_texts * 2 > profile.n_rows:
            self._settle(column, "identifier", profile.n_empty, "mostly distinct")
        else:
            self.levels[name] = levels_of(profile.values)
            kept = f", of which the commonest {MAX_LEVELS:,} are told apart" * (n_values > MAX_LEVELS)
            self._settle(column, "category", profile.n_empty, _values(n_values) + kept)
            if not is_category:
                self._check_category(profile)

    def _check_category(self, profile: Profile) -> None:
        if errors := sorted(text for text in profile.examples["broken"] if not text.lstrip("+-").isalpha()):
            cell = profile.first["broken"]
            what = f"{quoted(cell.text if cell.text in errors else errors[0])} is an error value, or no single value."
            self._refuse(profile.column, cell, f"{what} Correct it, or name it in `blank`, or the column in `drop`.")
        elif profile.rows["word"] and profile.rows["number"] >= 20 * profile.rows["word"]:
            self.warnings.append(
                f"The column {quoted(self.survey.table.name(profile.column))} is read as a category, since it holds "
                f"{quoted(profile.first['word'].text)} beside a few different numbers. The option `numeric` makes "
                "such cells blanks."
            )


def _is_text(profile: Profile, name: str, sort: Sort, strays: list[Sort]) -> bool:
    """Whether a column is text, rather than numbers or dates with some faulty cells among them."""
    count, n_different = profile.rows[sort], len(profile.examples[sort])
    if set(strays) <= {"broken", "misspelt"} or (count and profile.examples["word"] == {name}):  # a repeated header
        return False
    if is_id_name(name):
        return True
    n_strays = sum(profile.rows[other] for other in strays)
    n_kinds = sum(len(profile.examples[other]) for other in strays if other != "broken")
    are_many = n_different > MANY or (n_different * 2 > count > n_strays)
    are_few = n_strays * 10 <= count + n_strays or n_kinds <= 2 or n_kinds <= min(5, n_strays / 2)
    return not (are_many and are_few)


def _units(units: set[str]) -> str:
    words = ["percentages"] * ("%" in units) + [f"amounts in {unit}" for unit in sorted(units - {"", "%"})]
    return f"read as {' and '.join(words)}" if words else ""


def _values(count: int) -> str:
    return f"{count:,} value{'s' * (count != 1)}"
