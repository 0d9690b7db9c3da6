import asyncio
import gc
import weakref

import pytest

import workticket as wt

from .hosts import find, until


async def test_every_name_reaches_its_agent(host):
    async with host.boot():
        agent, callsigns = host.counselor, host.runtime.callsign_registry
        old = callsigns.get_callsign("counselor")
        names = [agent.id, agent.sovereign_id, agent.did, agent.agent_type, old.lower()]
        assert [host.gate.resolve(name) for name in names] == [agent.id] * 5
        asset = host.pool("shell")[1]
        assert host.gate.resolve(asset.sovereign_id) == asset.id
        assert all(host.gate.resolve(each.id) for each in host.runtime.registry.all())

        callsigns.set_callsign("counselor", "Renamed")
        assert (host.gate.resolve("renamed"), host.gate.resolve(old)) == (agent.id, None)


async def test_rank_follows_trust_into_live_tickets(host):
    async with host.boot():
        agent, trust = host.counselor, host.runtime.trust_network
        trust.record_outcome(agent.id, success=True)
        thought = host.gate.admit(agent.id, "proactive_cycle")
        trust.record_outcome(agent.id, success=False, weight=20)
        assert thought.ended == "ticket_revoked"
        assert host.gate.decide(agent.id, "proactive_cycle").code == "agency_insufficient"


async def test_a_suspension_ends_a_turn_and_denies_the_next(host):
    async with host.boot():
        agent, states, acm = host.counselor, find("acm.LifecycleState"), host.runtime.acm
        if (await acm.get_lifecycle_state(agent.id)).value == "registered":
            await acm.onboard(agent.id, agent.agent_type, agent.pool, "bridge")
        await acm.transition(agent.id, states.ACTIVE)
        turn = asyncio.create_task(host.dm(agent, "HOLD-THE-LINE"))
        await until(lambda: host.server.was_asked("HOLD-THE-LINE"))
        await acm.transition(agent.id, states.SUSPENDED)
        assert (await turn).error.startswith("ticket_revoked")
        assert (await host.dm(agent)).error.startswith("lifecycle_inactive")
        with pytest.raises(wt.Refused, match="lifecycle_inactive"):
            await agent.handle_consultation_request(None)


async def test_a_suspension_is_known_after_a_restart(real):
    async with real.boot():
        agent, states, acm = real.counselor, find("acm.LifecycleState"), real.runtime.acm
        await acm.onboard(agent.id, agent.agent_type, agent.pool, "bridge")
        await acm.transition(agent.id, states.ACTIVE)
        await acm.transition(agent.id, states.SUSPENDED)
    async with real.boot():
        assert (await real.dm(real.counselor)).error.startswith("lifecycle_inactive")


async def test_trust_outcomes_are_journalled_once_each(host):
    async with host.boot(store=host.directory / "gate"):
        agent = host.counselor
        for success, episode in [(True, "one"), (True, "one"), (False, "two")]:
            host.runtime.trust_network.record_outcome(agent.id, success, episode_id=episode)
    with wt.Gate(store=host.directory / "gate") as gate:
        journal = [(each["key"], each["success"]) for each in gate.outcomes()]
    assert [each for each in journal if each[0] in ("one", "two")] == [
        ("one", True),
        ("two", False),
    ]


async def test_an_agent_that_has_left_is_not_kept_alive(small):
    async with small.boot():
        registry = small.runtime.registry
        await registry.register(find("substrate.agent.BaseAgent")(agent_id="relief"))
        left = weakref.ref(registry.pop("relief"))
        gc.collect()
        assert small.gate.resolve("relief") and left() is None
