"""Process trees on POSIX, found in the process table.

A tree is its root, whatever carries its mark in the environment, and the children and process
groups of those. A process group of the tree's own would cut it off from the terminal and Ctrl-C.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workticket import _exempt

assert sys.platform != "win32"

_HAS_PROC = sys.platform == "linux"


class _Process(NamedTuple):
    pid: int
    parent: int
    group: int
    started: float  # tells it from a later process with the same id
    name: str
    is_running: bool


class Tree:
    """A child process and its descendants. ``mark`` names a variable in the child's environment."""

    def __init__(self, pid: int, mark: str | None, *, contain: bool) -> None:
        root = next(_processes(pid), None)
        self._mark = mark
        self._since = root.started if root else 0.0
        self._known = {pid: root.started} if root else {}
        self._lock = threading.RLock()
        self._was_killed = False

    def is_surely_running(self) -> bool:
        """Whether a member is known to run, at less cost than reading the whole table."""
        return any(self._is_member(found) for pid in self._known for found in _processes(pid))

    def kill(self) -> None:
        """Freeze every member, so that none starts or orphans another, and then kill them all."""
        with self._lock:
            if self._was_killed:
                return
            self._was_killed = True
            frozen: set[int] = set()
            try:
                while fresh := self._find(_Table()).keys() - frozen:
                    frozen |= fresh
                    if not _send(fresh, signal.SIGSTOP):
                        break
            finally:
                _send(frozen, signal.SIGKILL)

    def _is_member(self, process: _Process) -> bool:
        return process.is_running and self._known.get(process.pid) == process.started

    def _find(self, table: _Table) -> dict[int, str]:
        waiting = [each for each in table.running if self._is_member(each) or self._marks(each)]
        found: dict[int, _Process] = {}
        while waiting:
            process = waiting.pop()
            if process.pid not in found:
                found[process.pid] = process
                waiting += table.followers[process.pid]
        # Remembered, since a member may lose its parent before the next look. Another thread may
        # have found one that is too young for this table.
        young = {pid: started for pid, started in self._known.items() if started >= table.newest}
        self._known = young | {pid: process.started for pid, process in found.items()}
        return {pid: process.name for pid, process in found.items()}

    def _marks(self, process: _Process) -> bool:
        if self._mark is None or process.started < self._since:
            return False
        return f"{self._mark}=".encode() in _environment(process.pid)


def members(trees: Sequence[Tree]) -> list[dict[int, str]]:
    """The running processes of each tree, with their names."""
    if not trees:
        return []
    table = _Table()
    return [tree._find(table) for tree in trees]


class _Table:
    def __init__(self) -> None:
        own = os.getpid()
        self.running = [each for each in _processes() if each.is_running and each.pid != own]
        self.newest = max((each.started for each in self.running), default=0.0)
        self.followers: dict[int, list[_Process]] = defaultdict(list)
        for process in self.running:
            self.followers[process.parent].append(process)
            self.followers[process.group].append(process)


def _send(pids: set[int], number: int) -> bool:
    """Returns whether all of them may be signalled. One that may not stays in flight."""
    permitted = True
    for pid in pids:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            pass
        except PermissionError:
            permitted = False
    return permitted


def _processes(pid: int | None = None) -> Iterator[_Process]:
    """Every process, or only the one with this id."""
    return _from_proc(pid) if _HAS_PROC else _from_ps(pid)


def _from_proc(pid: int | None) -> Iterator[_Process]:
    for each in [pid] if pid else map(int, filter(str.isdigit, os.listdir("/proc"))):
        before, _, after = _read(f"/proc/{each}/stat").rpartition(b")")
        if fields := after.split():
            name = os.fsdecode(before.partition(b"(")[2])
            # A process whose first thread has exited reads as a zombie while its others run on.
            is_running = fields[0] not in b"ZX" or int(fields[17]) > 1
            yield _Process(each, int(fields[1]), int(fields[2]), int(fields[19]), name, is_running)


def _from_ps(pid: int | None) -> Iterator[_Process]:
    columns = [f"-o{name}=" for name in ("pid", "ppid", "pgid", "stat", "lstart", "ucomm")]
    for line in os.fsdecode(_ps(*columns, f"-p{pid}" if pid else "-A")).splitlines():
        each, parent, group, state, *date, name = line.split(None, 9)
        month = "JanFebMarAprMayJunJulAugSepOctNovDec".index(date[1]) // 3 + 1
        parts = time.strptime(" ".join([str(month), *date[2:]]), "%m %d %H:%M:%S %Y")
        is_running = not state.startswith("Z")
        yield _Process(int(each), int(parent), int(group), time.mktime(parts), name, is_running)


def _environment(pid: int) -> bytes:
    return _read(f"/proc/{pid}/environ") if _HAS_PROC else _ps("eww", str(pid))


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""  # it has gone, or is another user's


def _ps(*arguments: str) -> bytes:
    import subprocess

    with _exempt.block():
        command = ["/bin/ps", *arguments]
        return subprocess.run(command, capture_output=True, env={"LC_ALL": "C"}).stdout
