"""Import paths that released pickles name, and where those classes live now.

Three more modules are named by pickles and must keep their classes: `estimators.tasks`, `estimators.base` (Transient)
and `backends.protocol` (Kernel). Programs import `cluster.local` and `client.ServiceError`. tests/released checks all.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Released module: {class: its module now}. A package that is gone has an empty entry.
_MOVED: dict[str, dict[str, str]] = {
    "kmdr_service.svm": {},
    "kmdr_service.svm.model": {"Model": "model.model", "Scaling": "preprocessing.scaling"},
    "kmdr_service.svm.columns": {"Columns": "data.columns"},
    "kmdr_service.formats.data": {},
    "kmdr_service.formats.data.loading": {"LoadedData": "formats.loading"},
}


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for name, home in _MOVED[module.__name__].items():
            setattr(module, name, getattr(import_module(f"kmdr_service.{home}"), name))


def install() -> None:
    sys.meta_path.append(_Importer())
