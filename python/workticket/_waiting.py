"""Waiting on the gate from asyncio. The gate calls back from any thread; nothing polls."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from workticket._errors import Refused
from workticket._native import Denial, Escalation, Hold, Ticket

# Only the first waiter on a ticket listens, so one settlement does not wake a thousand.
_QUEUES: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()


def notified(register: Callable[[Callable[..., None]], None]) -> asyncio.Event:
    """An event that is set when the callback given to ``register`` is called."""
    loop, event = asyncio.get_running_loop(), asyncio.Event()

    def wake(*_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, and its waiter with it
            loop.call_soon_threadsafe(event.set)

    register(wake)
    return event


async def redeem_when_answered(escalation: Escalation) -> Ticket | Denial | Escalation:
    await notified(escalation._on_answer).wait()
    return escalation.redeem()


async def hold_when_free(
    ticket: Ticket, arguments: tuple[Any, ...], keywords: dict[str, Any] | None
) -> Hold:
    def attempt() -> Hold | None:
        try:
            return ticket.hold(*arguments, **(keywords or {}))
        except Refused as refused:
            if refused.code != "budget_held":
                raise
            return None

    if hold := attempt():
        return hold
    async with _QUEUES.setdefault((asyncio.get_running_loop(), id(ticket)), asyncio.Lock()):
        while True:
            changed = notified(ticket._on_room)
            if hold := attempt():
                return hold
            await changed.wait()
