"""Admits each agent's turn, and refuses it in the shape that its caller takes for silence."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Any

from workticket._errors import Refused
from workticket._native import Gate, Ticket, current
from workticket.probos._allowance import Allowance
from workticket.probos._crew import Crew
from workticket.probos._hooks import INTENT
from workticket.probos._mail import Envelope, Mail, from_here
from workticket.probos._wiring import Original, Wiring, Wrappers
from workticket.probos._work import WORK, Turn, running_turn, setting, take_turn

_KINDS = {
    "direct_message": "direct_message",
    "proactive_think": "proactive_cycle",
    "ward_room_notification": "ward_room_notice",
}

_UNVERIFIED: ContextVar[list[Any] | None] = ContextVar("workticket.probos.unverified", default=None)


class Seams:
    def __init__(self, gate: Gate, wiring: Wiring, crew: Crew, mail: Mail) -> None:
        self._gate, self._wiring, self._crew, self._mail = gate, wiring, crew, mail
        self._types = wiring.find("probos.types")
        wiring.find("probos.runtime")  # loads the agents
        if base := wiring.find("probos.substrate.agent.BaseAgent"):
            for agent_class in _descendants(base):
                wiring.cover("seams", agent_class, "handle_intent", self._handle_intent)
        cognitive = "probos.cognitive.cognitive_agent.CognitiveAgent"
        wrappers: Wrappers = {
            f"{cognitive}.handle_intent": self._handle_intent,
            f"{cognitive}.handle_consultation_request": self._consult,
            "probos.proactive.ProactiveCognitiveLoop._think_for_agent": self._think,
            "probos.agents.red_team.RedTeamAgent.verify": self._verify,
        }
        wiring.wrap_all("seams", wrappers)
        wiring.wrap("support", "probos.substrate.agent.BaseAgent.__init__", self._new_agent)
        consensus = "probos.runtime.ProbOSRuntime.submit_intent_with_consensus"
        wiring.wrap("support", consensus, self._consensus)

    def _new_agent(self, original: Original, agent: Any, /, *args: Any, **kwargs: Any) -> None:
        # ProbOS designs new classes of agent as it runs.
        self._wiring.cover("seams", type(agent), "handle_intent", self._handle_intent)
        self._wiring.apply()
        original(agent, *args, **kwargs)

    async def _turn(
        self,
        agent_id: str,
        kind: str,
        envelope: Envelope,
        body: Callable[[], Coroutine[Any, Any, Any]],
        *,
        intent: Any = None,
        facts: list[str] | None = None,
    ) -> Any:
        """The body's result, or the ``Refused`` that denied it or cut it short."""
        try:
            self._crew.refresh(agent_id)
            if envelope.refusal and self._gate.enforces("scope"):
                result = envelope.refusal
            else:
                with setting(INTENT, intent):
                    ticket = self._gate.decide(
                        agent_id,
                        kind,
                        parent=envelope.parent,
                        origin=envelope.origin,
                        facts=facts,
                        observed="admit",
                    )
                if isinstance(ticket, Ticket):
                    turn = Turn(agent_id, "agent", intent=intent)
                    allowance = Allowance(self._gate, ticket, envelope.sender or envelope.parent)
                    result = await take_turn(self._gate, turn, allowance, body)
                else:
                    result = Refused(ticket.code)
        finally:
            envelope.let_go()
        if isinstance(result, Refused) and (waiting := WORK.get()) and waiting.is_running:
            waiting.excused.add(agent_id)
        return result

    async def _handle_intent(self, original: Original, agent: Any, intent: Any) -> Any:
        body = functools.partial(original, agent, intent)
        if self._is_admitted_already(agent.id, intent):
            return await body()
        envelope, facts = self._mail.open(intent), []
        is_targeted = intent.target_agent_id is not None
        kind = _KINDS.get(intent.intent, "intent") if is_targeted else "intent"
        if kind == "ward_room_notice":
            envelope.origin = "captain" if intent.params.get("is_captain") else "agent"
            if intent.params.get("was_mentioned") or intent.params.get("is_dm_channel"):
                facts.append("mentioned")
            if envelope.same_department:
                facts.append("same_department")
        result = await self._turn(agent.id, kind, envelope, body, intent=intent, facts=facts)
        if not isinstance(result, Refused):
            return result
        if not is_targeted:
            return None  # as from any agent that does not take this intent
        return self._types.IntentResult(
            intent_id=intent.id,
            agent_id=agent.id,
            success=False,
            error=str(Refused(result.code)),
            confidence=agent.confidence,
        )

    def _is_admitted_already(self, agent_id: str, intent: Any) -> bool:
        turn, ticket = running_turn(), current()
        if turn and turn.principal == agent_id:
            is_its_thought = turn.intent is None and intent.intent == "proactive_think"
            return turn.intent is intent or is_its_thought
        # A design on trial is not aboard yet, and runs on the ticket of its trial.
        is_trial = isinstance(ticket, Ticket) and ticket.kind == "qualification_run"
        return is_trial and agent_id not in self._crew

    async def _think(
        self, original: Original, loop: Any, agent: Any, *args: Any, **kwargs: Any
    ) -> Any:
        # Here and not at handle_intent, whose refusal ProbOS would count as a model outage.
        body = functools.partial(original, loop, agent, *args, **kwargs)
        result = await self._turn(agent.id, "proactive_cycle", Envelope("schedule"), body)
        return None if isinstance(result, Refused) else result

    async def _consult(self, original: Original, agent: Any, request: Any) -> Any:
        body = functools.partial(original, agent, request)
        result = await self._turn(agent.id, "consultation", from_here(agent.id), body)
        if isinstance(result, Refused):
            raise result
        return result

    async def _verify(
        self,
        original: Original,
        verifier: Any,
        target_agent_id: str,
        intent: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        body = functools.partial(original, verifier, target_agent_id, intent, *args, **kwargs)
        result = await self._turn(verifier.id, "crew_verify", from_here(verifier.id), body)
        if not isinstance(result, Refused):
            return result
        if (unverified := _UNVERIFIED.get()) is not None:
            unverified.append(
                self._types.VerificationResult(
                    verifier_id=verifier.id,
                    target_agent_id=target_agent_id,
                    intent_id=intent.id,
                    verified=False,
                    discrepancy=str(result),
                )
            )
        # Any verdict would move the trust of the agent being verified. An error moves nothing.
        raise result

    async def _consensus(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        """Lists refused verifications once trust is settled, so that they still block a write."""
        unverified: list[Any] = []
        with setting(_UNVERIFIED, unverified):
            result = await original(*args, **kwargs)
        result["verifications"] += unverified
        return result


def _descendants(cls: type[object]) -> Iterator[type]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)
