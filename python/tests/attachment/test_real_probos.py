"""What only ProbOS itself can show."""

import io
import pkgutil

import pytest

import workticket as wt
from workticket import census, probos

from .hosts import find


async def chat(host, text):
    request = find("api_models.AgentChatRequest")(message=text)
    reply = await find("routers.agents.agent_chat")(host.counselor.id, request, host.runtime)
    return reply["response"]


async def test_a_bare_gate_stops_an_agent_at_its_model_client(real, monkeypatch):
    async with real.boot(None, mock_model=True):
        gate, agents, counselor = wt.Gate(), real.runtime.registry.all(), real.counselor
        for agent in agents:
            rank = find("crew_profile.Rank").from_trust(
                real.runtime.trust_network.get_score(agent.id)
            )
            aliases = [name for name in (agent.sovereign_id, agent.did) if name]
            gate.enroll(agent.id, rank=rank.value, callsign=agent.callsign, aliases=aliases)
        client, verdicts = real.runtime.llm_client, []
        complete = client.complete

        async def checked(request, **options):
            try:
                gate.check("model", request.tier)
            except wt.Refused as refusal:
                verdicts.append(refusal.code)
                raise
            verdicts.append("passed")
            return await complete(request, **options)

        monkeypatch.setattr(client, "complete", checked)
        with gate.admit(counselor.did, "direct_message", origin="captain") as ticket:
            reply = await chat(real, "How is the crew today?")
            print(f"enrolled {len(agents)}; {ticket}; model calls {verdicts}; reply {reply!r}")
            assert verdicts == ["passed"]
            calls, stop = client.call_count, gate.stop(counselor.callsign, reason="a test")
            with pytest.raises(wt.Refused) as refused:
                await chat(real, "And now?")
            print(f"stop({counselor.callsign!r}): {stop}; next call: {refused.value}")
        assert (verdicts, client.call_count) == (["passed", "ticket_revoked"], calls)


@pytest.mark.parametrize("nats", [False, True], ids=["direct", "nats"])
@pytest.mark.parametrize("mode", ["shadow", "enforce"])
async def test_the_captains_requests_all_run_on_tickets(real, mode, nats, monkeypatch):
    async def ask(text):
        [node] = (await real.runtime.process_natural_language(text))["results"].values()
        return [str(each.result or each.error) for each in node["results"]]

    (note := real.directory / "note.txt").write_text("hello from a file")
    async with real.boot(mode, nats=nats, mock_model=True):
        assert await ask(f"read the file at {note}") == ["hello from a file"] * 3
        assert [
            "hello-shell" in each for each in await ask("run the command echo hello-shell")
        ] == [True] * 3
        real.allow_loopback_fetches(monkeypatch)
        assert ["hello from" in each for each in await ask(f"fetch {real.server.url}/b")] == [
            True
        ] * 3
        assert await chat(real, "How is the crew today?") == '{"intents": []}'
        counts = real.gate.status()["counts"]
    assert counts.pop("admitted") > 30
    assert set(counts.values()) == {0}


DESIGN = """
from probos.cognitive.cognitive_agent import CognitiveAgent
from probos.types import IntentDescriptor

class Greeter(CognitiveAgent):
    agent_type, instructions, _handled_intents = "greeter", "Greet.", {"greet"}
    intent_descriptors = [IntentDescriptor(name="greet", params={}, description="Greets")]
"""


async def test_the_shell_and_the_sandbox_work_under_enforcement(real):
    async with real.boot(mock_model=True):
        screen = io.StringIO()
        console = pkgutil.resolve_name("rich.console.Console")(file=screen)
        shell = find("experience.shell.ProbOSShell")(real.runtime, console)
        await shell.execute_command("run the command echo hello-shell")
        assert "hello-shell" in screen.getvalue()

        runner = find("cognitive.sandbox.SandboxRunner")
        sandbox = runner(real.runtime.config.self_mod, real.runtime.llm_client)
        trial = await sandbox.test_agent(DESIGN, "greet", {})
        assert trial.success, trial.error
        counts = real.gate.status()["counts"]
        assert (counts["denied"], counts["refused"]) == (0, 0)


def test_the_census_lists_exactly_what_is_wrapped(real):
    for each in pkgutil.walk_packages(find("agents").__path__, "probos.agents."):
        pkgutil.resolve_name(each.name)
    probos.attach(mode="enforce")
    listing = probos.attached()
    wrapped = {name for name in listing.seams | listing.sinks if name.startswith("probos.")}
    registry = census.Registry.load("probos")
    assert registry.attached == wrapped
    assert {name for entry in registry.entries for name in entry.system} <= listing.support


def test_the_frozen_census_holds(real):
    census.check(find("agents").__path__[0] + "/../..")
