"""The name under which a program is checked at the ``spawn`` sink."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterable
from typing import Any

HERE = (os.curdir,)
_WINDOWS_ENDINGS = ("", ".com", ".exe", ".bat", ".cmd", ".lnk", ".pif")


def first_word(command: str) -> str:
    """The program of a Windows command line, in which only spaces and tabs separate."""
    line = command.lstrip(" \t")
    return line.split('"')[1] if line.startswith('"') else re.split("[ \t]", line)[0]


def name_of(path: Any, search: Iterable[str] = HERE, directory: Any = None) -> str:
    """The bare name of a program on ``PATH`` or of this interpreter; of any other, its full path.

    So a policy that allows ``git`` does not allow a ``./git`` that an agent wrote, whether that is
    named by its path or found in ``search``. Both are relative to ``directory``.
    """
    if isinstance(path, int):
        return f"/dev/fd/{path}"
    given, name = os.path.split(os.fsdecode(path))
    base = os.fsdecode(directory or os.curdir)
    if given:
        folder: str | None = os.path.join(base, given)
    else:
        folder = _first_with(name, (os.path.join(base, each) for each in search))
    if folder is None or _is_installed(folder, name):
        return _bare(name)
    # After a link, `..` leads elsewhere than the text suggests.
    folder = os.path.realpath(folder) if os.pardir in folder else os.path.abspath(folder)
    return os.path.normcase(os.path.join(folder, name))


def _is_installed(folder: str, name: str) -> bool:
    """Folders are compared, not files: a link to a program may have another's name."""
    own_folder, own_name = os.path.split(sys.executable or "")
    if _bare(name) == _bare(own_name) and _is_same(folder, own_folder):
        return True
    return _is_same(folder, _first_with(name, filter(os.path.isabs, os.get_exec_path())))


def _first_with(name: str, folders: Iterable[str]) -> str | None:
    return next((each for each in folders if _can_run(os.path.join(each, name))), None)


def _can_run(path: str) -> bool:
    if sys.platform == "win32":
        return any(os.path.isfile(path + ending) for ending in _WINDOWS_ENDINGS)
    return shutil.which(path) is not None


def _is_same(folder: str, other: str | None) -> bool:
    try:
        return other is not None and os.path.samefile(folder, other)
    except OSError:
        return False


def _bare(name: str) -> str:
    return name.lower().removesuffix(".exe") if sys.platform == "win32" else name
