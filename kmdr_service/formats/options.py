"""What a user can say about a data file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import MAX_FEATURES

SEPARATOR_NAMES = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "pipe", " ": "space"}


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _spelt(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _one_as_list(value: Any) -> Any:
    if value is None:
        return []
    return [value] if isinstance(value, str | int | float) else value


_Name = Annotated[str, BeforeValidator(_number_as_text)]
_Names = Annotated[list[_Name], BeforeValidator(_one_as_list)]
_Spellings = Annotated[list[Annotated[str, BeforeValidator(_spelt)]], BeforeValidator(_one_as_list)]

ONE_COLUMN = ("label", "weight", "group", "order")  # the options that name a single column, which is no feature
COLUMN_LISTS = ("drop", "categorical", "numeric", "date", "text", "id")
# Prediction does not take these.
SETTLED_BY_MODEL = ("skip_unlabelled", "weight", "group", "order", "categorical", "numeric", "date", "text", "id")


class ColumnOptions(BaseModel):
    """A column is given by its name, or by its number counted from 1."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    label: _Name | None = Field(default=None, description="The label column; by default the last one.")
    no_label: bool = Field(default=False, description="The table has no label column.")
    skip_unlabelled: bool = Field(default=False, description="Leave out the rows whose label is blank.")
    drop: _Names = Field(default=[], description="Columns to leave out.")
    weight: _Name | None = Field(default=None, description="The column of row weights.")
    group: _Name | None = Field(default=None, description="Rows that agree in this column stay together in a split.")
    order: _Name | None = Field(default=None, description="A column of dates or numbers: only later rows are tested.")
    categorical: _Names = Field(default=[], description="Columns to code one-hot.")
    numeric: _Names = Field(default=[], description="Columns of numbers; any other cell in them is a blank.")
    date: _Names = Field(default=[], description="Columns of dates; any other cell in them is a blank.")
    text: _Names = Field(default=[], description="Columns of free text, whose words become features.")
    id: _Names = Field(default=[], description="Columns that identify rows: no features, but kept beside predictions.")
    blank: _Spellings = Field(default=[], description="More spellings of a missing number or date, such as -999.")
    day_first: bool | None = Field(default=None, description="Whether a date like 03/04/2021 has the day first.")
    strict: bool = Field(default=False, description="Refuse blanks, and text in columns that no option names.")
    header_line: int | None = Field(
        default=None, ge=0, description="The line of the column names, or 0 if there is none."
    )
    separator: str | None = Field(
        default=None, description="tab, semicolon, comma, pipe, space, or the character itself."
    )
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark.")
    encoding: str = Field(default="utf-8-sig", description="The encoding of a text file, such as cp1252 or utf-16.")
    sheet: _Name | None = Field(default=None, description="The sheet of a workbook, by name or number.")
    index_base: int | None = Field(default=None, ge=0, le=1, description="LIBSVM text: the index of the first feature.")
    n_features: int | None = Field(
        default=None, ge=1, le=MAX_FEATURES, description="LIBSVM text: the number of features."
    )

    sparse: bool | None = Field(
        default=None, description="Keep rows sparse, or make them dense; by default whichever costs less."
    )

    @property
    def named_columns(self) -> list[str]:
        lists = (getattr(self, option) for option in COLUMN_LISTS)
        return [
            *filter(None, (getattr(self, option) for option in ONE_COLUMN)),
            *(name for names in lists for name in names),
        ]

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        by_name = {name: character for character, name in SEPARATOR_NAMES.items()} | {"\\t": "\t"}
        if separator is None or separator in SEPARATOR_NAMES:
            return separator
        if separator.lower() in by_name:
            return by_name[separator.lower()]
        if separator not in set(":~^!&/@"):
            raise ValueError(f"must be one of {', '.join(SEPARATOR_NAMES.values())}, or one of the marks :~^!&/@")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError("is not a known text encoding; try utf-8, utf-16 or cp1252") from None
        return encoding

    @model_validator(mode="after")
    def _label_or_none(self) -> Self:
        if self.no_label and self.label is not None:
            raise ValueError("give label or no_label, not both")
        return self


def parse_options(options: dict[str, Any]) -> ColumnOptions:
    try:
        return ColumnOptions(**options)
    except ValidationError as error:
        faults = (" ".join([*map(str, fault["loc"][:1]), f"({fault['msg']})"]) for fault in error.errors())
        raise InvalidInput(
            f"Bad option {', '.join(faults)}. The options are {', '.join(ColumnOptions.model_fields)}."
        ) from error
