"""Whose work the running code is, and the ticket that it has or would be given."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from workticket._errors import Refused
from workticket._native import Gate, Ticket, context_variable, current
from workticket.probos._allowance import Allowance

if TYPE_CHECKING:
    from workticket._native import _Origin

CAPTAIN = "system:captain"
SHIP = "system:ship_computer"
MAINTENANCE = "system:maintenance"
SYSTEM_ORIGINS: dict[str, _Origin] = {CAPTAIN: "captain", SHIP: "system", MAINTENANCE: "schedule"}


@dataclass(eq=False)
class Work:
    """What a context inherits. Tasks outlive the work that made them, so it outlives its ticket."""

    principal: str
    """Who is admitted for an effect that comes with no ticket, or after the work has finished."""
    origin: _Origin
    ticket: Ticket | None = None
    allowance: Allowance | None = None
    is_running: bool = False
    excused: set[str] = field(default_factory=set)
    """The agents that the gate refused while this work waited for them."""


@dataclass(eq=False)
class Turn(Work):
    """An agent's work. A refusal unwinds it to its seam, past every ``except Exception``."""

    intent: object = None
    task: asyncio.Task[Any] | None = None
    refusal: Refused | None = None

    def cut_short_by(self, gate: Gate) -> Refused | None:
        """The refusal or the stop that has ended it, if one has."""
        was_revoked = self.ticket is not None and self.ticket.ended == "ticket_revoked"
        # A stop kills its commands as soon as `spawn` is enforced, which spoils its result.
        if was_revoked and (gate.enforces("agent_stop") or gate.enforces("spawn")):
            return self.refusal or Refused("ticket_revoked")
        return self.refusal


WORK: ContextVar[Work | None] = ContextVar("workticket.probos.work", default=None)


def own_work() -> Work | None:
    """The current work, unless the host has made a ticket of its own current inside it."""
    work = WORK.get()
    return work if work and work.ticket is current() else None


def running_turn() -> Turn | None:
    work = WORK.get()
    return work if isinstance(work, Turn) and work.is_running else None


def delegator() -> Ticket | None:
    """The parent for work handed to an agent. What the ship hands out is the agent's own."""
    work = own_work()
    return None if work and work.principal in SYSTEM_ORIGINS else current()


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def on_behalf_of(principal: str) -> Iterator[None]:
    """Leave the current ticket behind. Each effect in the block is admitted as ``principal``."""
    work = Work(principal, SYSTEM_ORIGINS[principal])
    with setting(WORK, work), setting(context_variable(), None):
        yield


@contextmanager
def running(work: Work, allowance: Allowance) -> Iterator[None]:
    let_go = allowance.keep()
    work.allowance, work.is_running = allowance, True
    work.ticket = ticket = allowance.ticket
    try:
        with setting(WORK, work), ticket.use():
            yield
    finally:
        work.is_running = False
        let_go()


def system_work(
    gate: Gate, principal: str, kind: str = "system_work", *, afterwards: str | None = None
) -> AbstractContextManager[None]:
    """Admit a system principal. The tasks that it leaves behind work for ``afterwards``."""
    ticket = gate.admit(
        principal, kind, parent=None, origin=SYSTEM_ORIGINS[principal], observed="admit"
    )
    heir = afterwards or principal
    return running(Work(heir, SYSTEM_ORIGINS[heir]), Allowance(gate, ticket, can_reopen=False))


def agent_work(gate: Gate, agent: str) -> AbstractContextManager[None]:
    """Admit one effect of an agent's that comes outside its turns."""
    work, parent = own_work(), delegator()
    ticket = gate.admit(agent, "agent_work", parent=parent, observed="admit")
    sender = work.allowance if work and parent else parent
    return running(Work(agent, "agent"), Allowance(gate, ticket, sender))


@contextmanager
def resumed() -> Iterator[None]:
    """Keep the current work's ticket open. An agent's finished work is admitted again."""
    work = own_work()
    if work and work.allowance and work.is_running:
        let_go = work.allowance.keep()
        try:
            yield
        finally:
            let_go()
    elif work and work.allowance and work.principal not in SYSTEM_ORIGINS:
        with running(Work(work.principal, "agent"), work.allowance):
            yield
    else:
        yield


def ticketed(gate: Gate, *, otherwise: str | None = None) -> AbstractContextManager[None]:
    """Give an effect the ticket that it is due, or raise ``Denied``.

    In a context that works for nobody that is ``otherwise``'s, and failing that none.
    """
    work = own_work()
    if work is None and otherwise and current() is None:
        is_system = otherwise in SYSTEM_ORIGINS
        return system_work(gate, otherwise) if is_system else agent_work(gate, otherwise)
    if work and work.principal in SYSTEM_ORIGINS and not work.is_running:
        was_revoked = work.ticket and work.ticket.ended == "ticket_revoked"
        return nullcontext() if was_revoked else system_work(gate, work.principal)
    return resumed()


@contextmanager
def unwinding() -> Iterator[None]:
    """Turn a sink's refusal into the end of the running turn. Outside one, let it be raised."""
    turn = running_turn()
    try:
        if turn and turn.refusal:
            raise turn.refusal
        yield
    except Refused as refusal:
        if turn is None or not turn.is_running:
            raise
        # ProbOS blames an agent, or its model, for any Exception. It passes a cancellation on.
        is_first, turn.refusal = turn.refusal is None, turn.refusal or refusal
        if is_first and turn.task and turn.task is not asyncio.current_task():
            turn.task.cancel()
        raise asyncio.CancelledError from refusal


async def take_turn(
    gate: Gate, turn: Turn, allowance: Allowance, body: Callable[[], Coroutine[Any, Any, Any]]
) -> Any:
    """Run an admitted turn. If the gate cuts it short, the result is that ``Refused``."""
    caller = asyncio.current_task()
    cancellations = caller.cancelling() if caller else 0
    with running(turn, allowance):
        try:
            if gate.mode == "shadow":
                result = await body()
            else:
                # A task of its own, since the caller may be a queue or a loop that serves others.
                turn.task = asyncio.create_task(body(), name=f"turn of {turn.principal}")
                result = await allowance.ticket.adopt(turn.task)
        except asyncio.CancelledError:
            if (caller and caller.cancelling() > cancellations) or not turn.cut_short_by(gate):
                raise
        except Exception:
            if not turn.cut_short_by(gate):
                raise
        finally:
            turn.intent = turn.task = None
        return turn.cut_short_by(gate) or result
