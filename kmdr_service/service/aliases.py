"""Aliases: names that point at a model, and remember the ones that they pointed at before."""

import re
from collections.abc import Iterable

from kmdr_service.errors import InvalidInput
from kmdr_service.service.errors import Conflict, NotFound
from kmdr_service.service.listing import has_words
from kmdr_service.service.logs import log
from kmdr_service.service.records import Alias, AliasHistory, TitledModel
from kmdr_service.service.store import Store

MAX_ALIASES = 10_000
MAX_EARLIER = 20  # models that an alias remembers
ALIAS_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
_MODEL_ID = re.compile(r"model-[0-9a-f]{16}")


class Aliases:
    """Read from any thread. `Models` orders the changes, since it must load a model before an alias names it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        rows = store.execute("SELECT CAST(name AS TEXT), CAST(model_id AS TEXT), CAST(earlier AS TEXT) FROM aliases")
        # For each alias its model, and then the earlier ones, the latest first.
        self._models: dict[str, list[str]] = {name: [model, *(earlier or "").split()] for name, model, earlier in rows}

    def __contains__(self, name: str) -> bool:
        return name in self._models

    def resolve(self, name: str) -> str:
        """The model's id, for an alias or an id."""
        return self._models.get(name, (name,))[0]

    def all(self) -> list[Alias]:
        return [Alias(name=name, model_id=models[0]) for name, models in sorted(self._models.copy().items())]

    def matching(self, query: str) -> list[AliasHistory]:
        return [it for it in self.histories() if has_words(query, it.name, it.model_id, it.model_name)]

    def get(self, name: str) -> Alias:
        return Alias(name=name, model_id=self._models_of(name)[0])

    def histories(self, names: Iterable[str] | None = None) -> list[AliasHistory]:
        """Without the earlier models that have been deleted."""
        wanted = sorted(self._models.copy().items()) if names is None else [(it, self._models_of(it)) for it in names]
        titles = self._store.models.titles()
        return [
            AliasHistory(
                name=name,
                model_id=model,
                model_name=titles.get(model, model),
                earlier=[TitledModel(model_id=it, model_name=titles[it]) for it in earlier if it in titles],
            )
            for name, (model, *earlier) in wanted
        ]

    def check_name(self, name: str) -> None:
        if _MODEL_ID.fullmatch(name):
            raise InvalidInput("an alias must not have the form of a model's id; choose another name")
        if name not in self._models and len(self._models) >= MAX_ALIASES:
            raise Conflict(f"there are {MAX_ALIASES:,} aliases, which is the limit; delete one first")

    def move(self, name: str, model_id: str) -> Alias:
        before = self._models.get(name, [])
        return self._put(name, before if before[:1] == [model_id] else [model_id, *before[:MAX_EARLIER]])

    def way_back(self, name: str) -> str:
        """The model that `move_back` goes to."""
        [history] = self.histories([name])
        for earlier in history.earlier:
            if earlier.model_id != history.model_id:
                return earlier.model_id
        raise Conflict(f"the alias {name!r} has named no other model that still exists")

    def move_back(self, name: str, model_id: str) -> Alias:
        """The model that it leaves is forgotten, so that going back again goes further."""
        models = self._models[name]
        return self._put(name, models[models.index(model_id) :])

    def delete(self, name: str) -> None:
        self._models_of(name)
        self._store.execute_if_full("DELETE FROM aliases WHERE name = ?", name)
        del self._models[name]

    def _models_of(self, name: str) -> list[str]:
        if (models := self._models.get(name)) is None:
            raise NotFound(f"there is no alias {name!r}; GET /v1/aliases lists them")
        return models

    def _put(self, name: str, models: list[str]) -> Alias:
        model_id, *earlier = models
        self._store.execute_if_full(
            "INSERT OR REPLACE INTO aliases VALUES (?, ?, ?)", name, model_id, " ".join(earlier)
        )
        self._models[name] = models
        log("alias set", alias=name, model_id=model_id)
        return Alias(name=name, model_id=model_id)
