"""Checks each new process at the ``spawn`` sink, and ties it to the ticket that started it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import multiprocessing.process
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from workticket import _exempt, _flight
from workticket._intercept._patches import Patches
from workticket._native import Checkpoint, Gate, Ticket, current

if sys.platform == "win32":
    from workticket._trees_windows import CREATE_SUSPENDED, resume

_SHELL = "cmd" if sys.platform == "win32" else "sh"
_FORK = "python"  # a copy of this interpreter can do all that a new one can
_POPEN = inspect.signature(subprocess.Popen.__init__)

_Original = Callable[..., Any]


def prepare(patches: Patches, gate: Gate) -> None:
    def add(owner: object, names: str, instead: Callable[..., Any]) -> None:
        for name in names.split():
            patches.add(owner, name, functools.partial(instead, gate))

    add(subprocess.Popen, "__init__", _popen)
    add(multiprocessing.process.BaseProcess, "start", _start_process)
    add(os, "system", _system)
    add(os, "fork forkpty", _fork)
    add(os, "posix_spawn posix_spawnp", _posix_spawn)
    add(os, "spawnv spawnve spawnvp spawnvpe", _spawn)
    add(os, "execv execve execvp execvpe startfile", _check_only)


class _Launch:
    """A spawn that has passed its check."""

    def __init__(self, gate: Gate, ticket: Ticket | None) -> None:
        self._ticket = ticket if isinstance(ticket, Ticket) else None
        self.is_tracked = self._ticket is not None
        # In shadow mode a child gets exactly the environment that it would have.
        self._is_marked = self.is_tracked and gate.enforces("spawn")
        self._mark: str | None = None

    def marked(self, environment: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
        """The child's environment, with a variable by which to find its orphans."""
        if not self._is_marked:
            return environment
        self._mark = f"WORKTICKET_TREE_{os.urandom(8).hex().upper()}"
        return {**(os.environ if environment is None else environment), self._mark: "1"}

    def started(self, pid: int | None) -> None:
        if self._ticket and pid:
            _flight.track_tree(self._ticket, pid, self._mark)


@contextlib.contextmanager
def _launching(gate: Gate, program: str) -> Iterator[_Launch]:
    ticket, pid = current(), os.getpid()
    program = program.encode(errors="backslashreplace").decode()  # a path need not be Unicode
    # Listed before the check, so that no stop falls between the check and the process.
    work = _flight.begin(ticket, "call", f"spawn {program}")
    try:
        hold = Checkpoint(gate, "spawn", program).enter(ticket)
        try:
            with _exempt.block():
                yield _Launch(gate, ticket)
        finally:
            if hold and os.getpid() == pid:
                hold.settle()
    finally:
        work.finish()


def _popen(gate: Gate, original: _Original, /, *args: Any, **kwargs: Any) -> None:
    call = _POPEN.bind(*args, **kwargs)
    given = call.arguments
    command = given["args"]
    if not isinstance(command, str | bytes | os.PathLike):
        command = given["args"] = list(command)
    directory, search = given.get("cwd"), os.get_exec_path(given.get("env"))
    if given.get("executable") is not None:
        program = _program(given["executable"], search, directory)
    elif given.get("shell"):
        program = _SHELL
    else:
        program = _program(_first_word(command), search, directory)

    with _launching(gate, program) as launch:
        must_resume = False
        if sys.platform != "win32":
            given["env"] = launch.marked(given.get("env"))
        elif launch.is_tracked:
            # It must be in its job before it can start another process.
            flags = given.get("creationflags", 0)
            given["creationflags"] = flags | CREATE_SUSPENDED
            must_resume = not flags & CREATE_SUSPENDED
        original(*call.args, **call.kwargs)
        try:
            launch.started(given["self"].pid)
        finally:
            if sys.platform == "win32" and must_resume:
                resume(given["self"].pid)


def _start_process(gate: Gate, original: _Original, process: Any) -> None:
    with _launching(gate, _FORK) as launch:
        original(process)
        launch.started(process.pid)


def _system(gate: Gate, original: _Original, command: Any) -> Any:
    if not (isinstance(current(), Ticket) and gate.enforces("spawn")):
        with _launching(gate, _SHELL):
            return original(command)
    # system() tells nobody the id of its child, so a stop could not end it.
    code = subprocess.call(os.fsdecode(command), shell=True, close_fds=False)
    if sys.platform == "win32":
        return code
    return -code if code < 0 else code << 8


def _fork(gate: Gate, original: _Original) -> Any:
    with _launching(gate, _FORK) as launch:
        result = original()
        launch.started(result[0] if isinstance(result, tuple) else result)
        return result


def _posix_spawn(
    gate: Gate, original: _Original, path: Any, argv: Any, env: Any, /, **options: Any
) -> Any:
    with _launching(gate, _program(path, _search_of(original))) as launch:
        pid = original(path, argv, launch.marked(env), **options)
        launch.started(pid)
        return pid


def _spawn(gate: Gate, original: _Original, mode: int, file: Any, *args: Any, **kwargs: Any) -> Any:
    search = _search_of(original, args[1] if len(args) > 1 else kwargs.get("env"))
    with _launching(gate, _program(file, search)) as launch:
        if sys.platform == "win32":  # there it gives a handle, not an id
            return original(mode, file, *args, **kwargs)
        pid = original(os.P_NOWAIT, file, *args, **kwargs)
        launch.started(pid)
    return pid if mode == os.P_NOWAIT else os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _check_only(gate: Gate, original: _Original, /, *args: Any, **kwargs: Any) -> Any:
    path = args[0] if args else kwargs.get("path", kwargs.get("file", kwargs.get("filepath")))
    search = _search_of(original, args[2] if len(args) > 2 else kwargs.get("env"))
    with _launching(gate, _program(path, search)):
        return original(*args, **kwargs)


def _first_word(command: Any) -> Any:
    if isinstance(command, list):
        return command[0]
    if sys.platform != "win32" or isinstance(command, os.PathLike):
        return command
    line = os.fsdecode(command).lstrip()
    return line.split('"')[1] if line.startswith('"') else (line.split() or [""])[0]


def _search_of(function: _Original, environment: Any = None) -> list[str]:
    """Where a function of ``os`` looks for a bare name. Only those named with a ``p`` use PATH."""
    return os.get_exec_path(environment) if function.__name__.endswith(("p", "pe")) else ["."]


def _program(path: Any, search: list[str], directory: Any = None) -> str:
    """The bare name of a program on ``PATH`` or of this interpreter; of any other, its full path.

    So a policy that allows ``git`` does not allow a ``./git`` that an agent wrote, whether that
    is named by its path or found in the child's own ``search`` path.
    """
    if isinstance(path, int):
        return f"/dev/fd/{path}"
    folder, name = os.path.split(os.fsdecode(path))
    base = os.fsdecode(directory or "")
    if not folder and sys.platform != "win32":  # Windows never searches the child's PATH
        places = (each for each in search if shutil.which(os.path.join(base, each or ".", name)))
        folder = next((each or "." for each in places), "")
    if folder:
        full = os.path.abspath(os.path.join(base, folder, name))
        if not any(_is_same(full, known) for known in (sys.executable, shutil.which(name))):
            return os.path.normcase(full)
    return name.lower().removesuffix(".exe") if sys.platform == "win32" else name


def _is_same(path: str, other: str | None) -> bool:
    """Whether both are one entry of one directory. A link to the same file may act otherwise."""
    try:
        return other is not None and os.path.samestat(os.lstat(path), os.lstat(other))
    except OSError:
        return False
