"""Simulate a crew's working day in shadow mode, and write the report on it.

python examples/python/shadow_run.py [report.html]
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import workticket as wt
from workticket import report, testing

POLICY = {
    "ranks": ["ensign", "lieutenant"],
    "units": {"tokens": {"closes": ["model"]}},
    "classes": {
        "think": {"model": ["*"], "tool": ["read_*", "search_*"]},
        "web": {"egress": ["*.example.org"]},
        "shell": {"spawn": ["git"]},
    },
    "rank": {"ensign": {"grants": ["think"]}, "lieutenant": {"grants": ["web", "shell"]}},
    "kind": {
        "turn": {},
        "agentic_run": {"ttl": "1h"},
        "delegated_task": {"ttl": "1h"},
        "proactive_cycle": {"allow": [{"rank": "lieutenant"}]},
    },
    "account": {name: {"limit": {"tokens": 10**8}} for name in ("science", "engineering")},
}
CREW = {
    "scout": ("lieutenant", "science"),
    "analyst": ("ensign", "science"),
    "builder": ("lieutenant", "engineering"),
    "architect": ("lieutenant", "engineering"),
    "reviewer": ("ensign", "engineering"),
}
TICK = 15
TICKS = 8 * 3600 // TICK

dice = random.Random(7)


def work(ticket: wt.Ticket, steps: int) -> Iterator[None]:
    """One unit of work, which yields after each step and ends when its ticket does."""
    helpers: list[Iterator[None]] = []
    for _ in range(steps):
        if not ticket.live:
            return
        ticket.hold("model", {"tokens": 4000}).settle({"tokens": dice.randint(300, 3500)})
        ticket.check("tool", "read_file")
        if ticket.kind == "agentic_run" and dice.random() < 0.12:
            child = ticket.delegate(dice.choice(list(CREW)), "delegated_task")
            helpers.append(work(child, dice.randint(3, 12)))
        if ticket.principal == "scout" and dice.random() < 0.1:
            ticket.check("egress", dice.choice(["docs.example.org", "feeds.example.net"]))
        if ticket.principal == "builder" and dice.random() < 0.1:
            ticket.check("spawn", dice.choice(["git", "git", "cargo"]))
        yield
        helpers = step(helpers)
    ticket.close()


def step(running: list[Iterator[None]]) -> list[Iterator[None]]:
    return [job for job in running if next(job, "done") != "done"]


def simulate(gate: testing.TestGate) -> None:
    for name, (rank, account) in CREW.items():
        gate.enroll(name, rank=rank, account=account)
    running: list[Iterator[None]] = []
    for tick in range(TICKS):
        busy = 0.25 + 0.7 * min(tick, TICKS - tick) / (TICKS / 2)
        if dice.random() < busy:
            kind = dice.choices(["turn", "proactive_cycle", "agentic_run"], [12, 4, 1])[0]
            ticket = gate.admit(dice.choice(list(CREW)), kind, observed="admit")
            running.append(work(ticket, dice.randint(15, 40) if kind == "agentic_run" else 2))
        if tick % 40 == 0:
            gate.check("store", "episodes")  # a timer that nobody gave a ticket
        if tick == TICKS * 3 // 5:
            running.append(work(gate.admit("builder", "agentic_run", work_item="bug-7"), 200))
        if tick == TICKS * 3 // 5 + 45:
            gate.stop("builder", reason="looping on a failing build")
            gate.lift("builder")
        running = step(running)
        gate.advance(TICK)


def main(output: str = "report.html") -> dict[str, Any]:
    morning = datetime(2030, 1, 7, 9, tzinfo=UTC)
    with tempfile.TemporaryDirectory() as store:
        with testing.gate(POLICY, store=store, mode="shadow", now=morning) as gate:
            simulate(gate)
        return report.write(store, output)


if __name__ == "__main__":
    print(main(*sys.argv[1:])["set_mode"])
