"""How a training file's columns became features, kept in the model so that prediction lines up with training."""

from pydantic import BaseModel, ConfigDict


class Columns(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # The table's feature columns in order, before one-hot coding; None where the data had no names.
    names: list[str] | None = None
    # For each categorical column, its values in the order of its one-hot features.
    categories: dict[str, list[str]] = {}
    label: str | None = None
    # 0 or 1 where the data was LIBSVM text.
    index_base: int | None = None

    @property
    def feature_names(self) -> list[str] | None:
        """One name for each column of X."""
        if self.names is None:
            return None
        features: list[str] = []
        for name in self.names:
            features += [f"{name}={value}" for value in self.categories[name]] if name in self.categories else [name]
        return features
