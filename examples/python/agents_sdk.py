"""A run of the OpenAI Agents SDK with a handoff, under one ticket. Its model is scripted.

pip install "workticket[openai-agents]"
"""

from agents import Agent, Runner, Usage, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

import workticket as wt
from workticket.openai_agents import govern

set_tracing_disabled(True)

gate = wt.Gate()
gate.enroll("planner", rank="commander")
gate.enroll("researcher", rank="ensign")


@function_tool
def read_log() -> str:
    ticket = wt.current()
    print(ticket.principal, "reads, with", ticket.scope)
    return "Nothing to report."


model = ScriptedModel(
    [
        [function_call("transfer_to_researcher", {}, call_id="1")],
        [function_call("read_log", {}, call_id="2")],
        [assistant_message("All is well.")],
    ],
    default_usage=Usage(requests=1, input_tokens=100, output_tokens=20, total_tokens=120),
)
researcher = Agent("researcher", model=model, tools=[read_log])
planner = Agent("planner", model=model, handoffs=[researcher])


def narrow(parent: wt.Ticket, agent: Agent) -> wt.Ticket:
    return parent.delegate(agent.name, "delegated_task", scope=["think", "read"])


with (
    gate.admit("planner", "agentic_run", cap={"tokens": 20_000}) as ticket,
    govern(ticket, delegate=narrow),
):
    print(Runner.run_sync(planner, "How is the ship?").final_output)
    print(ticket.spent)

    gate.stop("planner", reason="enough")
    try:
        Runner.run_sync(planner, "And now?")
    except wt.Refused as refused:
        print(refused)
