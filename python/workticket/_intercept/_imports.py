"""Learns of a module as it is imported, so that it can be wrapped without being loaded early."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable, Collection
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Callback = Callable[[ModuleType], None]


class ImportWatch:
    """Hands each of some submodules to ``loaded`` before its importer gets it, perhaps twice."""

    def __init__(self, names: Collection[str], loaded: _Callback) -> None:
        self._names, self._loaded = names, loaded

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in self._names:
            # Another thread may be past the finders with it, but only if its package is listed.
            if name.partition(".")[0] in sys.modules:
                self._loaded(importlib.import_module(name))

    def stop(self) -> None:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        finders = sys.meta_path.copy()
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                spec.loader = _Loader(spec, self._loaded)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec, loaded: _Callback) -> None:
        self._own: Any = spec.loader
        self._spec, self._loaded = spec, loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._own
        self._own.exec_module(module)
        self._loaded(module)
