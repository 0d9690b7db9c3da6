"""Under the default policy, no agent reaches the evaluator's tools through any adapter."""

import contextlib
import tomllib

import pytest
from agents import Agent, HostedMCPTool, Runner, function_tool, tool_namespace
from agents.mcp import MCPServerStreamableHttp
from harnesses import ask_copilot, mcp_client, scripted_model, serving
from mcp import MCPError
from mcp.server import MCPServer

import workticket as wt
from workticket._native import DEFAULT_POLICY
from workticket.copilot import permission_handler
from workticket.mcp import client_guard, sealed_auth, server_guard
from workticket.openai_agents import govern

SYSTEM = "system:ship_computer"
RANKS = tomllib.loads(DEFAULT_POLICY)["ranks"]


@pytest.fixture
def gate():
    with wt.Gate() as gate:
        for rank in RANKS:
            gate.enroll(rank, rank=rank)
        yield gate


@pytest.fixture
def system(gate):
    return gate.admit(SYSTEM, "turn")


@pytest.fixture
def tickets(gate, system):
    """Each rank's own ticket, one delegated to it by the system, and theirs back to the system."""
    own = [gate.admit(rank, "turn") for rank in RANKS]
    own += [system.delegate(rank, "turn") for rank in RANKS]
    return own + [ticket.delegate(SYSTEM, "turn") for ticket in own]


@pytest.fixture
def scored():
    return []


def evaluator(scored, **options):
    server = MCPServer("judge", **options)
    server.add_tool(lambda: scored.append(True), "eval_score")
    return server.streamable_http_app()


def test_no_agent_can_ask_for_it(gate, system, tickets):
    for rank in RANKS:
        assert not gate.decide(rank, "turn", scope=["evaluator"])
        assert not gate.decide(rank, "turn", scope=["evaluator"], parent=system)
    for ticket in tickets:
        assert not gate.decide(SYSTEM, "turn", scope=["evaluator"], parent=ticket)


@pytest.mark.parametrize("side", ["server", "client"])
async def test_through_mcp(gate, system, tickets, scored, side):
    guarding = server_guard(gate, audience="judge") if side == "server" else {}
    middleware = [client_guard(gate)] if side == "client" else []
    auth = sealed_auth(audience="judge")
    async with serving(evaluator(scored, **guarding)) as url:
        with system.use():
            async with mcp_client(url, auth, middleware=middleware) as client:
                for ticket in tickets:
                    with ticket.use():
                        assert not (await client.list_tools()).tools
                        with pytest.raises((MCPError, wt.Refused), match="ticket_out_of_scope"):
                            await client.call_tool("eval_score")
                assert not scored
                await client.call_tool("eval_score")
    assert scored


@pytest.mark.parametrize("way", ["function", "namespace", "mcp", "handoff", "sub-agent"])
async def test_through_the_agents_sdk(system, tickets, scored, way):
    tool = function_tool(lambda: scored.append(True), name_override="eval_score")
    judge = Agent(SYSTEM, tools=[tool])
    async with (
        scripted_model() as model,
        serving(evaluator(scored)) as url,
        MCPServerStreamableHttp({"url": f"{url}/mcp"}, name="judge") as server,
    ):
        prefixed = {"include_server_in_tool_names": True}
        options, script = {
            "function": ({"tools": [tool]}, ["eval_score"]),
            "namespace": ({"tools": tool_namespace(name="a", description="a", tools=[tool])}, []),
            "mcp": ({"mcp_servers": [server], "mcp_config": prefixed}, ["mcp_judge__eval_score"]),
            "handoff": ({"handoffs": [judge]}, ["transfer_to_system_ship_computer", "eval_score"]),
            "sub-agent": ({"tools": [judge.as_tool("ask_judge", "")]}, ["ask_judge", "eval_score"]),
        }[way]
        for ticket in [*tickets[::3], system]:
            assert not scored and not any("eval_" in str(sent["tools"]) for sent in model.requests)
            model.script = list(script)
            with govern(ticket), contextlib.suppress(wt.Refused):
                await Runner.run(Agent("any", **options), "go", run_config=model.config)
    assert scored or (not script and "eval_score" in str(model.requests[-1]["tools"]))


async def test_through_a_hosted_mcp_server(tickets):
    hosted = HostedMCPTool({"type": "mcp", "server_label": "judge"})
    async with scripted_model() as model:
        for ticket in tickets:
            with govern(ticket), pytest.raises(wt.Refused, match="hosted_mcp"):
                await Runner.run(Agent("any", tools=[hosted]), "go", run_config=model.config)
    assert not model.requests


async def test_through_copilot(system, tickets):
    mcp = {"kind": "mcp", "readOnly": True, "serverName": "judge", "toolTitle": ""}
    requests = [
        mcp | {"toolName": "eval_score"},
        mcp | {"toolName": "judge-eval_score"},
        {"kind": "custom-tool", "toolDescription": "", "toolName": "eval_score"},
    ]
    for ticket in [*tickets, system]:
        answers = await ask_copilot(permission_handler(ticket), *requests)
        expected = "approve-once" if ticket is system else "reject"
        assert [answer["kind"] for answer in answers] == [expected] * 3
