"""The fleet's speed goals, with each gate in a process of its own. Give it a quiet machine.

python benches/python/fleet.py [SERVERS]    # 1 by default; 3 makes a cluster
"""

import asyncio
import contextlib
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workticket as wt
from workticket.nats import join

sys.path.append(str(Path(__file__).parents[2] / "python" / "tests" / "fleet"))
from fleet_rig import NATS_SERVER, make_gate, servers

STOPS = 200
LIMIT = 10**15
ROUNDS, ROUND_SECONDS, BURST = 11, 0.3, 2000


def report(what: str, figure: str, goal: str = "", met: bool = True) -> None:
    verdict = f"{goal}, {'met' if met else 'MISSED'}" if goal else ""
    print(f"  {what:<44}{figure:>28}  {verdict}", flush=True)


async def follow(url: str, fleet: str) -> None:
    """Be a node until the input ends, then print when each agent's ticket was revoked."""
    gate, tickets, revoked_at = make_gate(LIMIT), [], [None] * STOPS

    def note(number: int, _code: str) -> None:
        revoked_at[number] = time.monotonic()

    for number in range(STOPS):
        gate.enroll(f"agent-{number}", rank="ensign")
        tickets.append(gate.admit(f"agent-{number}", "turn"))
        tickets[-1].on_end(functools.partial(note, number))
    async with join(gate, url, node="follower", fleet=fleet):
        print(flush=True)
        await asyncio.to_thread(sys.stdin.read)
        print(json.dumps(revoked_at), flush=True)


async def make_stops(url: str, fleet: str) -> tuple[list[float], list[float]]:
    """Return when each stop was called, and how long every node took to confirm it."""
    gate, called_at, confirmed_in = make_gate(LIMIT), [], []
    async with join(gate, url, node="leader", fleet=fleet) as joined:
        for number in range(STOPS):
            called_at.append(time.monotonic())
            gate.stop(f"agent-{number}")
            receipt = await joined.confirm()
            confirmed_in.append(time.monotonic() - called_at[-1])
            assert receipt and not receipt.lost, receipt
    return called_at, confirmed_in


@functools.cache
def ticket_of(gate: wt.Gate) -> wt.Ticket:
    """One for each gate: a ticket for each burst would time the publishing of its events."""
    return gate.admit("spender", "turn")


def checks(gate: wt.Gate) -> None:
    check = ticket_of(gate).check
    for _ in range(BURST):
        check("model")


def decisions(gate: wt.Gate) -> None:
    decide = gate.decide
    for _ in range(BURST):
        decide("spender", "turn")


async def nanoseconds(burst, gate: wt.Gate) -> float:
    """By the wall clock, with the event loop running between bursts, so the fleet's work counts."""
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        burst(gate)
        calls += BURST
        await asyncio.sleep(0)
    return elapsed / calls * 1e9


async def overhead(what: str, burst, url: str, fleet: str, record: bool) -> None:
    alone, member = [], []
    for _ in range(ROUNDS):
        alone.append(await nanoseconds(burst, make_gate(LIMIT)))
        gate = make_gate(LIMIT)
        async with join(gate, url, node="timed", fleet=fleet, record=record):
            member.append(await nanoseconds(burst, gate))
        assert gate.status()["counts"]["denied"] == 0
    # Each round is long enough to hold the fleet's periodic work, so the best still pays for it.
    before, after = min(alone), min(member)
    figure = f"{before:.0f} to {after:.0f} ns, {after / before - 1:+.1%}"
    report(what, figure, "within 5%", after <= 1.05 * before)


async def measure(urls: list[str], gates: int) -> None:
    print(f"{gates} gates on {len(urls)} server(s)")
    fleet = f"of-{gates}"
    with contextlib.ExitStack() as stack:
        followers = []
        for number in range(1, gates):
            command = [sys.executable, __file__, urls[number % len(urls)], fleet]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            followers.append(stack.enter_context(process))
            process.stdout.readline()
        called_at, confirmed_in = await make_stops(urls[0], fleet)
        await overhead("check", checks, urls[0], fleet, record=True)
        await overhead("decide, with record=False", decisions, urls[0], fleet, record=False)
        await overhead("decide flat out, publishing the record", decisions, urls[0], fleet, True)
        revoked_at = [json.loads(follower.communicate()[0]) for follower in followers]
    reached_in = [max(times) - start for start, *times in zip(called_at, *revoked_at, strict=True)]
    for what, seconds in [("a stop reaches every node", reached_in), ("confirm", confirmed_in)]:
        cuts = statistics.quantiles([1000 * it for it in seconds], n=100, method="inclusive")
        goal = "p99 10 ms" if seconds is reached_in else ""
        report(what, f"p50 {cuts[49]:.1f}, p99 {cuts[98]:.1f} ms", goal, cuts[98] <= 10)


def main(count: str = "1") -> None:
    if NATS_SERVER is None:
        print("the fleet is not measured: nats-server is not installed")
        return
    with tempfile.TemporaryDirectory() as directory, servers(directory, int(count)) as started:
        for gates in (2, 20):
            asyncio.run(measure([server.url for server in started], gates))


if __name__ == "__main__":
    asyncio.run(follow(*sys.argv[1:])) if len(sys.argv) == 3 else main(*sys.argv[1:])
