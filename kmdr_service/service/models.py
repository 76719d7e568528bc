"""Stored models, and the ones that are resident on the device."""

import dataclasses
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, Literal

from kmdr_service.backends import get_backend
from kmdr_service.errors import Damaged, InvalidInput, LimitExceeded
from kmdr_service.formats.models.files import export_model, read_model, save_model
from kmdr_service.formats.models.libsvm import libsvm_lines
from kmdr_service.model.model import Model
from kmdr_service.model.predictor import Predictor
from kmdr_service.service.aliases import Aliases
from kmdr_service.service.database import damaged
from kmdr_service.service.errors import Conflict, NotFound
from kmdr_service.service.listing import Position, Query
from kmdr_service.service.logs import log
from kmdr_service.service.naming import MAX_NAME_LENGTH, Naming
from kmdr_service.service.prometheus import Metrics
from kmdr_service.service.records import Alias, ModelRecord, describe_inputs, new_id
from kmdr_service.service.serving.resident import ResidentModel
from kmdr_service.service.settings import Settings
from kmdr_service.service.store import Store
from kmdr_service.service.thresholds import with_threshold

MAX_RESIDENT_MODELS = 256  # small models cost more than the arrays that the byte budget counts

FileFormat = Literal["kmdr", "libsvm", "onnx"]


class Models:
    """Wherever a method takes a `name`, that is a model's id or an alias."""

    def __init__(self, store: Store, settings: Settings, metrics: Metrics) -> None:
        self._store = store
        self._settings = settings
        self._metrics = metrics
        # Orders loads, deletions and alias changes. A prediction from a resident model never waits for it.
        self._changes = threading.RLock()
        self.aliases = Aliases(store)
        self._refusals = lru_cache(MAX_RESIDENT_MODELS)(lambda model_id: export_refusals(self.read(model_id)))
        self._resident: OrderedDict[str, ResidentModel] = OrderedDict()  # least recently used first
        self._resident_lock = threading.Lock()
        self._users: Counter[str] = Counter()
        self._users_lock = threading.Lock()  # apart from `_changes`, so that no job waits for a model to load

    def get(self, name: str) -> ModelRecord:
        model_id = self.aliases.resolve(name)
        try:
            return self._store.models.get(model_id)
        except NotFound:
            if name in self.aliases and self.aliases.resolve(name) == model_id:  # an alias keeps its model
                raise damaged(f"the alias {name!r} names no model, and must be set again") from None
            raise

    def page(self, limit: int, start: Position | None, query: Query) -> tuple[list[ModelRecord], Position | None]:
        return self._store.models.page(limit, start, query)

    def change(self, name: str, changes: dict[str, Any]) -> ModelRecord:
        return self._store.models.change(self.get(name).id, changes)

    @contextmanager
    def saving(self, model: Model, model_id: str, **origin: object) -> Iterator[ModelRecord]:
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

    def add_file(self, path: Path, filename: str | None, naming: Naming) -> ModelRecord:
        model = read_model(path, filename or "the upload")
        with self.saving(model, new_id("model"), filename=filename, **naming.given_names()) as record:
            self._store.models.put(record)
        log("model imported", model_id=record.id)
        return record

    def add_copy(self, name: str, threshold: float, naming: Naming) -> ModelRecord:
        """The model with another threshold, as a new one: what an id predicts never changes."""
        original = self.get(name)
        origin = original.model_dump(include={"tags", "filename", "job_id", "dataset_id", "dataset_name", "file_crc32"})
        suffix = f" at {threshold:g}"
        origin |= {"name": original.title[: MAX_NAME_LENGTH - len(suffix)] + suffix} | naming.given_names()
        with self.saving(with_threshold(self.read(original.id), threshold), new_id("model"), **origin) as record:
            self._store.models.put(record)
        log("model copied", model_id=record.id, original=original.id)
        return record

    def formats(self, name: str) -> dict[FileFormat, str | None]:
        """For each format, why it cannot hold the model, or None if it can."""
        return self._refusals(self.get(name).id)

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
            model_id = self.aliases.resolve(name)
            with suppress(Damaged):
                self.get(name)
            if names := [alias.name for alias in self.aliases.all() if alias.model_id == model_id]:
                raise Conflict(f"{model_id} is in use as {', '.join(names)}; move or delete that alias first")
            with self._users_lock:
                if self._users[model_id]:
                    raise Conflict(f"{model_id} is in use by a job; wait for it, or cancel the job")
                self._store.models.delete(model_id)
            self._path(model_id).unlink(missing_ok=True)
            self._evict([model_id])

    def set_alias(self, alias: str, name: str) -> Alias:
        with self._changes:
            self.aliases.check_name(alias)
            # Loaded first, so that no request meets a cold or broken model after the switch.
            return self.aliases.move(alias, self.load(name).id)

    def roll_back_alias(self, alias: str) -> Alias:
        with self._changes:
            return self.aliases.move_back(alias, self.load(self.aliases.way_back(alias)).id)

    def delete_alias(self, name: str) -> None:
        with self._changes:
            self.aliases.delete(name)

    def if_resident(self, name: str) -> ResidentModel | None:
        """The model, if it is on the device. Safe on the event loop: it touches neither the database nor the disk."""
        model_id = self.aliases.resolve(name)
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


def export_refusals(model: Model) -> dict[FileFormat, str | None]:
    from kmdr_service.formats.models.onnx import onnx_bytes  # onnx is slow to import

    def refusal(begin: Callable[[], object]) -> str | None:
        try:
            begin()
        except InvalidInput as error:
            return str(error)
        return None

    return {
        "kmdr": None,
        "libsvm": refusal(lambda: next(libsvm_lines(model))),
        "onnx": refusal(lambda: onnx_bytes(model)),
    }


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
    return describe_inputs(model.columns, model.n_features, model.is_sparse) | {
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
