"""Process trees on Windows, each kept in a job object."""

from __future__ import annotations

import _winapi
import ctypes
import os
import sys
import weakref
from collections.abc import Sequence
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"

CREATE_SUSPENDED = 0x4

_TERMINATE, _SET_QUOTA, _SUSPEND_RESUME, _QUERY = 0x1, 0x100, 0x800, 0x1000
_PROCESS_ID_LIST, _EXTENDED_LIMITS = 3, 9
_BREAKAWAY_OK = 0x800
_MOST_LISTED = 4096
_KILLED = 1  # the exit code


class _ProcessIds(ctypes.Structure):
    _fields_ = (
        ("assigned", wintypes.DWORD),
        ("listed", wintypes.DWORD),
        ("ids", ctypes.c_size_t * _MOST_LISTED),
    )


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are used."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


def _function(library: str, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.WINFUNCTYPE(result, *arguments)((name, ctypes.WinDLL(library)))


_H, _N, _P, _B = wintypes.HANDLE, wintypes.DWORD, wintypes.LPVOID, wintypes.BOOL
_open = _function("kernel32", "OpenProcess", _H, _N, _B, _N)
_terminate = _function("kernel32", "TerminateProcess", _B, _H, _N)
_image_name = _function("kernel32", "QueryFullProcessImageNameW", _B, _H, _N, _P, _P)
_create_job = _function("kernel32", "CreateJobObjectW", _H, _P, _P)
_assign = _function("kernel32", "AssignProcessToJobObject", _B, _H, _H)
_limit_job = _function("kernel32", "SetInformationJobObject", _B, _H, _N, _P, _N)
_query_job = _function("kernel32", "QueryInformationJobObject", _B, _H, _N, _P, _N, _P)
_terminate_job = _function("kernel32", "TerminateJobObject", _B, _H, _N)
_resume = _function("ntdll", "NtResumeProcess", wintypes.LONG, _H)


class _Process:
    """While it is open, its id cannot be reused."""

    def __init__(self, pid: int, access: int = 0) -> None:
        self.handle = _open(access | _QUERY | _winapi.SYNCHRONIZE, False, pid)
        if self.handle:
            weakref.finalize(self, _winapi.CloseHandle, self.handle)

    def is_running(self) -> bool:
        waited = _winapi.WaitForSingleObject(self.handle, 0) if self.handle else None
        return waited == _winapi.WAIT_TIMEOUT

    def name(self) -> str:
        path = ctypes.create_unicode_buffer(1024)
        _image_name(self.handle, 0, path, ctypes.byref(wintypes.DWORD(len(path))))
        return os.path.basename(path.value)


class Tree:
    """A child process and the descendants that it starts from now on.

    Unless it is to ``contain`` them, one that asks to leave the job may, as if there were none.
    """

    def __init__(self, pid: int, mark: str | None, *, contain: bool) -> None:
        self._root = _Process(pid, _TERMINATE | _SET_QUOTA)
        self._known = {pid: self._root}
        self._job = _create_job(None, None)
        if self._job:
            weakref.finalize(self, _winapi.CloseHandle, self._job)
            limits = _Limits(flags=0 if contain else _BREAKAWAY_OK)
            _limit_job(self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
            _assign(self._job, self._root.handle)

    def is_surely_running(self) -> bool:
        return self._root.is_running()

    def kill(self) -> None:
        self._find()  # the job may stop listing a process before it has gone
        if self._job:
            _terminate_job(self._job, _KILLED)
        _terminate(self._root.handle, _KILLED)

    def _find(self) -> dict[int, str]:
        known, found = self._known, _ProcessIds()
        if self._job:
            _query_job(self._job, _PROCESS_ID_LIST, ctypes.byref(found), ctypes.sizeof(found), None)
        known = known | {
            pid: _Process(pid) for pid in found.ids[: found.listed] if pid not in known
        }
        running = self._known = {pid: each for pid, each in known.items() if each.is_running()}
        return {pid: process.name() for pid, process in running.items()}


def members(trees: Sequence[Tree]) -> list[dict[int, str]]:
    """The running processes of each tree, with their names."""
    return [tree._find() for tree in trees]


def resume(pid: int) -> None:
    """Let a process run that was created suspended."""
    process = _Process(pid, _SUSPEND_RESUME)
    _resume(process.handle)
