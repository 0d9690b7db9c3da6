"""Journals trust outcomes, and keeps the gate's refusals out of trust and confidence."""

from __future__ import annotations

import inspect
import logging
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from workticket._native import Gate
from workticket.probos._crew import Crew
from workticket.probos._wiring import Original, Wiring
from workticket.probos._work import WORK, running_turn

_LOGGER = logging.getLogger("workticket")


class Trust:
    def __init__(self, gate: Gate, wiring: Wiring, crew: Crew, *, has_store: bool) -> None:
        self._gate, self._crew = gate, crew
        # An entry waits for the disk, which the event loop must not.
        self._journal = ThreadPoolExecutor(1, "workticket-outcomes") if has_store else None
        wiring.wrap("support", "probos.consensus.trust.TrustNetwork.record_outcome", self._outcome)
        wiring.wrap("support", "probos.substrate.agent.BaseAgent.update_confidence", self._update)

    def close(self) -> None:
        if self._journal:
            self._journal.shutdown()

    def _is_turn_cut_short(self) -> bool:
        turn = running_turn()
        return turn is not None and turn.cut_short_by(self._gate) is not None

    def _update(self, original: Original, *args: Any, **kwargs: Any) -> None:
        # A killed command can come back before the turn's cancellation does.
        if not self._is_turn_cut_short():
            original(*args, **kwargs)

    def _outcome(self, original: Original, network: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(network, *args, **kwargs).arguments
        agent_id, success, work = given["agent_id"], bool(given["success"]), WORK.get()
        is_excused = not success and work and work.is_running and agent_id in work.excused
        if is_excused or self._is_turn_cut_short():
            return network.get_score(agent_id)
        score = original(network, *args, **kwargs)
        self._crew.refresh(agent_id)
        if self._journal and agent_id in self._crew:
            key = f"{given.get('episode_id') or uuid.uuid4().hex} {given.get('verifier_id', '')}"
            self._journal.submit(self._write, agent_id, success, key.strip())
        return score

    def _write(self, agent_id: str, success: bool, key: str) -> None:
        try:
            self._gate.record_outcome(agent_id, success, key=key)
        except Exception:
            _LOGGER.exception("could not journal the outcome %r of %r", key, agent_id)
