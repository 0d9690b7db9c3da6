"""A permission handler that puts a GitHub Copilot SDK session under a ticket."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from copilot import PermissionNoResult, PermissionRequest, PermissionRequestResult
from copilot import session_events as events
from copilot.rpc import PermissionDecisionApproveOnce, PermissionDecisionReject

from workticket._errors import Refused
from workticket._native import Ticket

__all__ = ["permission_handler"]

_Handler = Callable[[PermissionRequest, Any], Any]

# A program, perhaps with subcommands or flags, and nothing that a shell would interpret.
_PLAIN_COMMAND = re.compile(r"([\w.+/-]+)( [\w.+/-]+)*")
_SANDBOX_ESCAPES = ("request_sandbox_bypass", "request_sandbox_permissive", "sandbox_path_grant")


def _approve(request: PermissionRequest, _invocation: object) -> PermissionRequestResult:
    if request.managed_approval_required:
        return PermissionNoResult()  # the organization wants a person to answer
    return PermissionDecisionApproveOnce()


def permission_handler(
    ticket: Ticket, *, working_directory: str | os.PathLike[str] = ".", then: _Handler = _approve
) -> _Handler:
    """An ``on_permission_request`` handler that rejects whatever ``ticket`` does not allow.

    Relative paths start from ``working_directory``, which should be the session's. A request that
    passes is approved once, or goes to the handler ``then``, which may judge its arguments.
    """
    directory = Path(working_directory).absolute()

    def handle(request: PermissionRequest, invocation: object) -> Any:
        try:
            if any(getattr(request, field, None) for field in _SANDBOX_ESCAPES):
                ticket._check_named("tool", "copilot:sandbox")
            _check(ticket, request, directory)
        except Refused as refused:
            return PermissionDecisionReject(feedback=str(refused))
        return then(request, invocation)

    return handle


def _check(ticket: Ticket, request: PermissionRequest, directory: Path) -> None:
    match request:
        case events.PermissionRequestRead():
            _call_tool(ticket, "read_file")
        case events.PermissionRequestWrite():
            _check_path(ticket, directory / (request.resolved_path or request.file_name))
            for edit in request.file_edits or ():  # a patch of several files, or a move
                for side in filter(None, [edit.before, edit.after]):
                    _check_path(ticket, directory / side.path)
            _call_tool(ticket, "write_file")
        case events.PermissionRequestShell():
            _check_command(ticket, request, directory)
            _call_tool(ticket, "run_command")
        case events.PermissionRequestUrl():
            _check_url(ticket, request.url)
        case events.PermissionRequestMcp():
            _call_tool(ticket, request.tool_name.removeprefix(f"{request.server_name}-"))
        case events.PermissionRequestCustomTool():
            _call_tool(ticket, request.tool_name)
        case events.PermissionRequestMemory():
            ticket.check("store", "memory")
        case _:
            ticket._check_named("tool", f"copilot:{getattr(request, 'kind', 'unknown')}")


def _call_tool(ticket: Ticket, name: str) -> None:
    ticket.hold("tool", dict.fromkeys(ticket.spent, 0), name).settle()


def _check_command(ticket: Ticket, shell: events.PermissionRequestShell, directory: Path) -> None:
    """What the runtime did not parse could be anything, so it takes a ``*`` at that sink."""
    identifiers = [command.identifier for command in shell.commands]
    identifiers += [segment.identifier for segment in shell.command_segments or ()]
    for identifier in identifiers or [""]:
        if plain := _PLAIN_COMMAND.fullmatch(identifier):
            ticket.check("spawn", plain[1])
        else:
            ticket.check("spawn")
    for possible in shell.possible_urls:
        _check_url(ticket, possible.url)
    if shell.has_write_file_redirection:
        # The runtime does not say which of the paths, if any, is the one written to.
        ticket.check("tool", "write_file")
        ticket.check("store")
        for path in shell.possible_paths:
            _check_path(ticket, directory / (shell.resolved_working_directory or "") / path)
        for path in (shell.resolved_paths or {}).values():
            _check_path(ticket, directory / path)


def _check_path(ticket: Ticket, path: Path) -> None:
    ticket.check("store", path.resolve().as_posix())


def _check_url(ticket: Ticket, url: str) -> None:
    # Browsers end the host at a backslash and other clients do not, so both readings must pass.
    for reading in dict.fromkeys([url, url.replace("\\", "/")]):
        try:
            host = urlsplit(reading).hostname
        except ValueError:
            host = None
        ticket.check("egress", host or "(no host)")
