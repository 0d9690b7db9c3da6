"""Tickets for servers and clients on the official MCP SDK."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, cast

from mcp import MCPError
from mcp.client import MCPMessage, SendNext
from mcp.client.oauth import BearerAuth
from mcp.server import CallNext, HandlerResult, ServerRequestContext
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from pydantic import Field

from workticket._errors import Refused
from workticket._native import Gate, Ticket, current

__all__ = ["REFUSED", "client_guard", "sealed_auth", "server_guard"]

REFUSED = 403
"""The JSON-RPC error code of a refusal. The error's ``data`` has ``code`` and ``final``."""


def server_guard(gate: Gate, *, audience: str) -> dict[str, Any]:
    """Arguments for ``MCPServer`` that make a ticket sealed for ``audience`` its bearer token."""
    guard = _ServerGuard(gate, audience)
    # The SDK wants an OAuth issuer, but publishes none while the server has no URL.
    settings = {"issuer_url": "https://workticket.invalid", "resource_server_url": None}
    return {
        "auth": AuthSettings.model_validate(settings),
        "token_verifier": guard,
        "middleware": [guard],
    }


def client_guard(gate: Gate) -> Callable[[MCPMessage[Any], SendNext], Any]:
    """Middleware for ``Client`` that checks each tool call against the current ticket."""

    async def guard(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
        if message.method == "tools/call":
            with gate.hold("tool", dict.fromkeys(gate.units, 0), message.params["name"]):
                return await call_next(message)
        if message.method == "tools/list":
            if isinstance(ticket := current(), Ticket):
                return _in_scope(ticket, await call_next(message))
            gate.check("tool")
        return await call_next(message)

    return guard


def sealed_auth(*, audience: str) -> BearerAuth:
    """Auth for an HTTP client that sends, with each request, the current ticket's seal."""

    async def seal() -> str | None:
        ticket = current()
        return ticket.seal(audience=audience) if ticket else None

    return BearerAuth(seal)


class _SealedToken(AccessToken):
    token: str = Field(repr=False)


class _ServerGuard:
    """As a token verifier it turns strangers away; as middleware it checks each request."""

    def __init__(self, gate: Gate, audience: str) -> None:
        self._gate, self._audience = gate, audience

    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            ticket = self._gate.unseal(token, audience=self._audience)
        except Refused:
            return None
        # Shadow mode spares the holder of a ticket. It does not open the server to everyone.
        if ticket.ended == "ticket_unknown":
            return None
        return _SealedToken(token=token, client_id=ticket.principal or "", scopes=[])

    async def __call__(self, context: ServerRequestContext[Any], call: CallNext) -> HandlerResult:
        if context.request_id is None:
            return await call(context)
        # The SDK's own `get_access_token` may still hold the token that opened the session.
        header = context.request.headers.get("authorization", "") if context.request else ""
        try:
            ticket = self._gate.unseal(header.partition(" ")[2], audience=self._audience)
            with ticket.use():
                return await self._handle(ticket, context, call)
        except Refused as refused:
            data = {"code": refused.code, "final": refused.final}
            raise MCPError(REFUSED, str(refused), data) from None

    async def _handle(
        self, ticket: Ticket, context: ServerRequestContext[Any], call: CallNext
    ) -> HandlerResult:
        if context.method == "tools/call":
            name = str((context.params or {}).get("name"))
            with ticket.hold("tool", dict.fromkeys(self._gate.units, 0), name):
                task = asyncio.ensure_future(call(context))
                ticket.adopt(task)
                try:
                    return await task
                except asyncio.CancelledError:
                    if not ticket.live:
                        ticket.check("tool", name)  # answers with the stop that cancelled it
                    raise
        result = await call(context)
        if context.method == "tools/list":
            return _in_scope(ticket, cast("dict[str, Any]", result))
        return result


def _in_scope(ticket: Ticket, listing: dict[str, Any]) -> dict[str, Any]:
    tools = [tool for tool in listing["tools"] if ticket.would_allow("tool", tool["name"])]
    # The list is one ticket's at one moment, so no cache may keep it.
    hints = {"ttlMs": 0, "cacheScope": "private"} if "ttlMs" in listing else {}
    return {**listing, **hints, "tools": tools}
