import asyncio

import httpx
import pytest

import workticket as wt
from workticket import cli

from .hosts import find, until

both_ways = pytest.mark.parametrize("nats", [False, True], ids=["direct", "nats"])


@both_ways
async def test_a_stop_ends_a_turn_that_waits_for_the_model(host, nats):
    async with host.boot(nats=nats):
        other = await host.recruit("other", lambda: host.ask_model("Carry on"))
        before = host.standing()
        turn = asyncio.create_task(host.dm(host.counselor, "HOLD-THE-LINE"))
        await until(lambda: host.server.was_asked("HOLD-THE-LINE"))
        stop = host.gate.stop(host.runtime.callsign_registry.get_callsign("counselor").upper())
        assert stop.revoked == 1
        assert (await turn).error.startswith("ticket_revoked")
        assert await stop.wait_async(30)
        assert (await host.dm(host.counselor, "Anyone there?")).error.startswith("agent_stopped")
        assert not host.server.was_asked("Anyone there?")
        assert host.standing() == before

        assert (await other.handle_intent(host.intent("work", other))).success
        host.gate.lift(host.counselor.id)
        assert (await host.dm(host.counselor)).success


@pytest.mark.parametrize("staging", [{}, {"only": ["model"]}], ids=["everything", "only the model"])
async def test_a_stop_refuses_the_next_model_call(host, staging):
    async def think_twice():
        await host.ask_model("FIRST-THOUGHT")
        host.gate.stop("thinker")
        await host.ask_model("SECOND-THOUGHT")

    async with host.boot("shadow"):
        host.gate.set_mode("enforce", **staging)
        thinker = await host.recruit("thinker", think_twice)
        before = host.standing()
        assert (await host.dm(thinker)).error.startswith("ticket_revoked")
        assert host.server.was_asked("FIRST-THOUGHT") and not host.server.was_asked(
            "SECOND-THOUGHT"
        )
        assert host.standing() == before


@both_ways
async def test_a_stop_ends_one_agents_command_and_leaves_the_others(host, nats):
    def shells():
        return {each.principal for each in host.gate.in_flight() if each.kind == "process"}

    async with host.boot(nats=nats):
        crew, before = [agent.id for agent in host.pool("shell")], host.standing()
        params = {"command": host.endless_command()}
        run = asyncio.create_task(host.runtime.submit_intent_with_consensus("run_command", params))
        try:
            await until(lambda: shells() >= set(crew))
            assert await host.gate.stop(crew[0]).wait_async(30)
            assert shells() & set(crew) == set(crew[1:])
        finally:
            assert await host.gate.stop("shell_command").wait_async(30)
        assert (await run)["results"] == []
        assert host.standing() == before

        for agent_id in crew[1:]:
            host.gate.lift(agent_id)
        done = await host.runtime.submit_intent_with_consensus(
            "run_command", {"command": host.echo("hi")}
        )
        assert sorted(each.agent_id for each in done["results"]) == sorted(crew[1:])
        assert [each.verified for each in done["verifications"]] == [True] * 4


async def test_a_stopped_verifier_costs_nobody_trust_and_blocks_the_write(host):
    async with host.boot():
        trust = {agent: score for agent, (score, _) in host.standing()["agents"].items()}
        assert host.gate.stop("red_team")
        await host.runtime.submit_write_with_consensus(str(file := host.directory / "out"), "text")
        assert not file.exists()
        assert {agent: score for agent, (score, _) in host.standing()["agents"].items()} == trust
        host.gate.lift("red_team")
        await host.runtime.submit_write_with_consensus(str(file), "text")
        assert file.read_text() == "text"


async def test_a_refused_thought_is_no_model_outage(host):
    async with host.boot():
        rank, think = (
            find("crew_profile.Rank").LIEUTENANT,
            host.runtime.proactive_loop._think_for_agent,
        )
        host.runtime.trust_network.record_outcome(host.counselor.id, success=True)
        asked = {"principal": host.counselor.id, "kind": "proactive_cycle"}
        earlier = len(host.events("admitted", **asked))
        await think(host.counselor, rank, 0.6)
        assert len(host.events("admitted", **asked)) == earlier + 1

        host.gate.stop(host.counselor.did)
        before = host.standing()
        await think(host.counselor, rank, 0.6)
        assert host.events("denied", **asked)
        assert host.standing() == before


async def test_a_vessel_stop_leaves_the_captain_able_to_lift_it(host):
    async with host.boot():
        app = httpx.ASGITransport(find("api.create_app")(host.runtime))
        before = host.standing()
        host.gate.stop(reason="all stop")
        assert (await host.dm(host.counselor)).error.startswith("vessel_stopped")
        command = host.intent("run_command", command=host.echo("hi"))
        assert await host.runtime.intent_bus.broadcast(command) == []
        assert host.standing() == before

        await host.runtime.process_natural_language("What is our status?")
        assert host.server.was_asked("What is our status?")
        async with httpx.AsyncClient(transport=app, base_url="http://ship") as client:
            asking = {
                "intent_name": "x",
                "intent_description": "Enrich this",
                "parameters": {},
                "user_guidance": "",
            }
            assert (await client.post("/api/selfmod/enrich", json=asking)).status_code == 200
        assert host.server.was_asked("Enrich this")

        assert host.gate.lift()
        assert (await host.dm(host.counselor)).success


async def test_a_vessel_stop_halts_background_work(host):
    async def listener(event):
        try:
            heard.put_nowait(await host.ask_model("Dream"))
        except wt.Refused as refusal:
            heard.put_nowait(refusal)

    heard = asyncio.Queue()
    async with host.boot():
        host.runtime.add_event_listener(listener, ["chime"])
        host.runtime._emit_event("chime", {})
        assert (await heard.get()).content
        host.gate.stop()
        host.runtime._emit_event("chime", {})
        assert (await heard.get()).code == "vessel_stopped"


async def test_a_stop_outlives_a_restart(host):
    async with host.boot(store=host.directory / "gate"):
        host.gate.stop("counselor")
    async with host.boot(store=host.directory / "gate"):
        assert (await host.dm(host.counselor)).error.startswith("agent_stopped")


async def test_in_shadow_mode_a_stop_changes_nothing(host):
    async with host.boot("shadow"):
        turn = asyncio.create_task(host.dm(host.counselor, "HOLD-THE-LINE"))
        await until(lambda: host.server.was_asked("HOLD-THE-LINE"))
        host.gate.stop(host.counselor.id)
        host.server.released.set()
        assert (await turn).success
        assert (await host.dm(host.counselor)).success
        assert host.gate.status()["counts"]["disagreements"] >= 1


async def test_the_callers_own_cancellation_is_not_taken_for_a_stop(small):
    async with small.boot():
        turn = asyncio.create_task(small.dm(small.counselor, "HOLD-THE-LINE"))
        await until(lambda: small.server.was_asked("HOLD-THE-LINE"))
        small.gate.stop(small.counselor.id)
        turn.cancel()
        with pytest.raises(asyncio.CancelledError):
            await turn


async def test_an_agent_that_fails_its_trial_by_being_stopped_keeps_its_trust(small):
    async with small.boot():
        small.gate.stop("shell_0")
        before = small.standing()
        await small.runtime._run_qa_for_designed_agent(small.pool("shell")[0])
        assert small.standing() == before


async def test_the_operator_stops_and_lifts_the_vessel_from_the_command_line(host):
    async def command(*words):
        assert await asyncio.to_thread(cli.main, [*words, "--store", str(store)]) == 0

    store, key = host.directory / "gate", host.directory / "operator.key"
    await command("keygen", str(key))
    async with host.boot(store=store, operator_key=key):
        turn = asyncio.create_task(host.dm(host.counselor, "HOLD-THE-LINE"))
        await until(lambda: host.server.was_asked("HOLD-THE-LINE"))
        await command("stop", "--all")
        assert (await turn).error.startswith("ticket_revoked")
        await command("lift", "--all", "--key-file", str(key))
        assert (await host.dm(host.counselor)).success
