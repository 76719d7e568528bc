"""Stored models, their aliases, and the ones that are resident on the device."""

import dataclasses
import re
import threading
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from kmdr_service.backends import get_backend
from kmdr_service.errors import Damaged, InvalidInput, LimitExceeded
from kmdr_service.formats.models.files import export_model, read_model, save_model
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import Predictor
from kmdr_service.service.database import damaged
from kmdr_service.service.errors import Conflict, NotFound
from kmdr_service.service.logs import log
from kmdr_service.service.prometheus import Metrics
from kmdr_service.service.records import Alias, ModelRecord, describe_inputs, new_id
from kmdr_service.service.serving.resident import ResidentModel
from kmdr_service.service.settings import Settings
from kmdr_service.service.store import Store

MAX_ALIASES = 10_000
MAX_RESIDENT_MODELS = 256  # small models cost more than the arrays that the byte budget counts
ALIAS_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
_MODEL_ID = re.compile(r"model-[0-9a-f]{16}")

FileFormat = Literal["kmdr", "libsvm", "onnx"]


class Models:
    """Wherever a method takes a `name`, that is a model's id or an alias."""

    def __init__(self, store: Store, settings: Settings, metrics: Metrics) -> None:
        self._store = store
        self._settings = settings
        self._metrics = metrics
        # Orders loads, deletions and alias changes. A prediction from a resident model never waits for it.
        self._changes = threading.RLock()
        self._aliases: dict[str, str] = dict(
            store.execute("SELECT CAST(name AS TEXT), CAST(model_id AS TEXT) FROM aliases")
        )
        self._resident: OrderedDict[str, ResidentModel] = OrderedDict()  # least recently used first
        self._resident_lock = threading.Lock()
        self._users: Counter[str] = Counter()
        self._users_lock = threading.Lock()  # apart from `_changes`, so that no job waits for a model to load

    def get(self, name: str) -> ModelRecord:
        model_id = self._aliases.get(name, name)
        try:
            return self._store.models.get(model_id)
        except NotFound:
            if self._aliases.get(name) == model_id:  # a model cannot be deleted while an alias names it
                raise damaged(f"the alias {name!r} names no model, and must be set again") from None
            raise

    def page(self, limit: int, cursor: int | None) -> tuple[list[ModelRecord], int | None]:
        return self._store.models.page(limit, cursor)

    @contextmanager
    def saving(self, model: Model, model_id: str, **origin: str | None) -> Iterator[ModelRecord]:
        """Write the model's file. The caller stores the record; if that fails, the file is removed."""
        path = self._path(model_id)
        with self._store.scratch() as scratch:  # where a half-written file is cleared after a crash
            save_model(model, scratch / "model")
            (scratch / "model").replace(path)
        try:
            yield ModelRecord.model_validate(
                describe_model(model) | origin | {"id": model_id, "bytes": path.stat().st_size}
            )
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def add_file(self, path: Path, filename: str | None) -> ModelRecord:
        with self.saving(read_model(path, filename or "the upload"), new_id("model"), filename=filename) as record:
            self._store.models.put(record)
        log("model imported", model_id=record.id)
        return record

    def open_as(self, name: str, file_format: FileFormat) -> BinaryIO:
        """The model as an open file. An export is already unlinked, so closing it frees its space."""
        model_id = self.get(name).id
        if file_format == "kmdr":
            with self._changes:
                self.read(model_id)  # so that no damaged file is handed out
                return self._path(model_id).open("rb")
        with self._store.scratch() as scratch:
            export_model(self.read(model_id), file_format, scratch / "export")
            return (scratch / "export").open("rb")

    def read(self, model_id: str) -> Model:
        """The model from its file, without putting it on the device."""
        try:
            return read_stored_model(self._path(model_id))
        except Damaged:
            self._store.models.get(model_id)  # it may just have been deleted
            raise

    @contextmanager
    def using(self, model_id: str) -> Iterator[Path]:
        """The model's file, which is protected from deletion meanwhile."""
        with self._users_lock:
            self._store.models.get(model_id)
            self._users[model_id] += 1
        try:
            yield self._path(model_id)
        finally:
            with self._users_lock:
                self._users -= Counter([model_id])

    def delete(self, name: str) -> None:
        with self._changes:
            model_id = self._aliases.get(name, name)
            with suppress(Damaged):
                self.get(name)
            if names := [alias.name for alias in self.aliases() if alias.model_id == model_id]:
                raise Conflict(f"{model_id} is in use as {', '.join(names)}; move or delete that alias first")
            with self._users_lock:
                if self._users[model_id]:
                    raise Conflict(f"{model_id} is in use by a job; wait for it, or cancel the job")
                self._store.models.delete(model_id)
            self._path(model_id).unlink(missing_ok=True)
            self._evict([model_id])

    def aliases(self) -> list[Alias]:
        return [Alias(name=name, model_id=model_id) for name, model_id in sorted(self._aliases.copy().items())]

    def get_alias(self, name: str) -> Alias:
        model_id = self._aliases.get(name)
        if model_id is None:
            raise NotFound(f"there is no alias {name!r}; GET /v1/aliases lists them")
        return Alias(name=name, model_id=model_id)

    def set_alias(self, alias: str, name: str) -> Alias:
        if _MODEL_ID.fullmatch(alias):
            raise InvalidInput("an alias must not have the form of a model's id; choose another name")
        with self._changes:
            if alias not in self._aliases and len(self._aliases) >= MAX_ALIASES:
                raise Conflict(f"there are {MAX_ALIASES:,} aliases, which is the limit; delete one first")
            model_id = self.load(name).id  # first, so that no request meets a cold or broken model after the switch
            self._store.execute_if_full("INSERT OR REPLACE INTO aliases VALUES (?, ?)", alias, model_id)
            self._aliases[alias] = model_id
        log("alias set", alias=alias, model_id=model_id)
        return Alias(name=alias, model_id=model_id)

    def delete_alias(self, name: str) -> None:
        with self._changes:
            self.get_alias(name)
            self._store.execute_if_full("DELETE FROM aliases WHERE name = ?", name)
            del self._aliases[name]

    def if_resident(self, name: str) -> ResidentModel | None:
        """The model, if it is on the device. Safe on the event loop: it touches neither the database nor the disk."""
        model_id = self._aliases.get(name, name)
        with self._resident_lock:
            if model_id in self._resident:
                self._resident.move_to_end(model_id)
            return self._resident.get(model_id)

    def load(self, name: str) -> ResidentModel:
        with self._changes:
            if resident := self.if_resident(name):
                return resident
            model_id = self.get(name).id
            model = self.read(model_id)
            try:
                predictor = Predictor(model, self._settings.own_device)
            except MemoryError:
                self._evict(self._resident_ids())
                predictor = Predictor(model, self._settings.own_device)
            resident = ResidentModel(model_id, model, predictor, self._metrics)
            with self._resident_lock:
                self._resident[model_id] = resident
            self._evict(self._over_budget(keep=model_id))
            return resident

    def _path(self, model_id: str) -> Path:
        return self._store.root / "models" / f"{model_id}.kmdr"

    def _resident_ids(self) -> list[str]:
        with self._resident_lock:
            return list(self._resident)

    def _over_budget(self, keep: str) -> list[str]:
        """The least recently used models that must go to meet the budget. `keep` stays, however large it is."""
        held = self._resident[keep].nbytes
        others = [model_id for model_id in reversed(self._resident_ids()) if model_id != keep]
        for count, model_id in enumerate(others):
            held += self._resident[model_id].nbytes
            if held > self._settings.max_resident_bytes or count + 1 >= MAX_RESIDENT_MODELS:
                return others[count:]
        return []

    def _evict(self, model_ids: list[str]) -> None:
        with self._resident_lock:
            dropped = sum(self._resident.pop(model_id, None) is not None for model_id in model_ids)
            self._metrics.resident_models.set(len(self._resident))
            self._metrics.resident_bytes.set(sum(resident.nbytes for resident in self._resident.values()))
        if dropped:
            get_backend(self._settings.own_device).release_memory()


def read_stored_model(path: Path) -> Model:
    """The service wrote this file, so a fault in it is damage."""
    try:
        return read_model(path)
    except FileNotFoundError:
        raise Damaged.file(path, "it is missing") from None
    except LimitExceeded:
        raise
    except InvalidInput as error:
        fault = str(error).partition(" model file: ")[2].removeprefix("it is damaged: ")
        raise Damaged.file(path, fault or "it does not start as a model file does") from None


def describe_model(model: Model) -> dict[str, object]:
    classes = None if model.classes is None else model.classes.tolist()
    return describe_inputs(model.columns, model.n_features) | {
        "task": model.task,
        "kernel": dataclasses.asdict(model.kernel),
        "classes": classes,
        "positive_label": classes[model.positive] if classes and len(classes) == 2 else None,
        "threshold": model.threshold,
        "support_vectors": len(model.support_vectors),
        "has_probabilities": model.sigmoids is not None,
        "has_scaling": model.scaling is not None,
        "report": model.report,
    }
