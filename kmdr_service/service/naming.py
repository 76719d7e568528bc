"""The name and the tags that a user gives a data set, a job or a model."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MAX_NAME_LENGTH = 255
MAX_TAG_LENGTH = 64
MAX_TAGS = 32
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def _one_line(text: str) -> str:
    if _CONTROL.search(text := text.strip()):
        raise ValueError("must be one line, without control characters")
    return text


def _distinct(tags: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, tags)))


Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH), AfterValidator(lambda text: _one_line(text) or None)]
Tag = Annotated[str, Field(max_length=MAX_TAG_LENGTH), AfterValidator(_one_line)]


class Naming(BaseModel):
    """Outer spaces, empty tags and repeated ones are dropped."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Name | None = Field(default=None, description="Any text on one line. It need not be unique.")
    tags: Annotated[list[Tag], Field(max_length=MAX_TAGS), AfterValidator(_distinct)] = []

    def given_names(self) -> dict[str, Any]:
        """As fields of a record; those that were left out are left out."""
        return {field: getattr(self, field) for field in Naming.model_fields if field in self.model_fields_set}
