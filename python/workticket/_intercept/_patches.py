"""Replaces functions of the standard library, and puts them back.

An audit hook would slow every ``id()``, ``open`` and ``sys._getframe``, and could not be removed.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from workticket import _exempt


class _Patch(NamedTuple):
    owner: Any
    name: str
    original: Any
    replacement: Any
    is_inherited: bool


class Patches:
    def __init__(self) -> None:
        self.in_force = False
        self._all: list[_Patch] = []

    def add(self, owner: object, name: str, instead: Callable[..., Any]) -> None:
        """Have ``instead`` take the calls, with the original first, if this platform has one."""
        original = getattr(owner, name, None)
        if original is None:
            return

        def chosen() -> Any:
            # Whoever kept the replacement calls it after `undo` too.
            is_due = self.in_force and not _exempt.thread.is_exempt
            return functools.partial(instead, original) if is_due else original

        def call(*args: Any, **kwargs: Any) -> Any:
            return chosen()(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await chosen()(*args, **kwargs)

        wrapper = call_async if inspect.iscoroutinefunction(original) else call
        replacement: Any = functools.wraps(original)(wrapper)
        if isinstance(static := vars(owner).get(name), staticmethod):
            original, replacement = static, staticmethod(replacement)
        self._all.append(_Patch(owner, name, original, replacement, name not in vars(owner)))

    def apply(self) -> None:
        self.in_force = True
        for patch in self._all:
            setattr(patch.owner, patch.name, patch.replacement)
        _rebind({id(patch.original): patch.replacement for patch in self._all})

    def undo(self) -> None:
        self.in_force = False
        for patch in self._all:
            # One that another library has wrapped since stays beneath it, and does nothing.
            if vars(patch.owner).get(patch.name) is not patch.replacement:
                continue
            if patch.is_inherited:
                delattr(patch.owner, patch.name)
            else:
                setattr(patch.owner, patch.name, patch.original)
        _rebind({id(patch.replacement): patch.original for patch in self._all})
        self._all = []


def _rebind(replacements: dict[int, Any]) -> None:
    """Reach the copies that ``from os import system`` made."""
    for module in sys.modules.copy().values():
        if issubclass(type(module), ModuleType):
            # Plain attribute access would load a lazy module.
            names = object.__getattribute__(module, "__dict__")
            for name, value in names.copy().items():
                if id(value) in replacements:
                    names[name] = replacements[id(value)]
