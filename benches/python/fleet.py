"""The fleet's speed goals, with each gate in a process of its own. Give it a quiet machine.

python benches/python/fleet.py [SERVERS]    # 1 by default; 3 makes a cluster

What joining costs is a ratio between two new gates in this process, whose bursts of 2 ms alternate,
so a slow spell falls on both. One trial divides their total times, so that rare work counts too.
Each has an event loop of its own, which turns once before each of its bursts, on its time. The
second gate has four bursts in five, to come close to a busy node's real load. A row gives the time
alone, the median of what its trials add, and that median's 95% interval. In a control neither gate
joins, so it shows the method's own error.

These gates have no store. Deciding flat out, their ring overwrites most events before they are
published, so that row is the cost of a publisher at its full pace, not of publishing every event.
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

from timing import Case

sys.path.append(str(Path(__file__).parents[2] / "python" / "tests" / "fleet"))
from fleet_rig import NATS_SERVER, make_gate, servers

STOPS = 200
LIMIT = 10**15
GOAL = 0.05
# A trial is long enough for two of the record's pauses, and five of the leases'.
TRIAL_SECONDS, BURST_SECONDS, BURSTS_TO_ONE = 0.55, 0.002, 4
WARMING_BURSTS = 10  # until both rings are full
# Of 15 trials in order, the 4th and the 12th bound the true median 96 times in 100.
TRIALS, LOW, HIGH = 15, 3, 11


def report(what: str, figure: str, verdict: str = "") -> None:
    print(f"  {what:<40}{figure:>38}  {verdict}", flush=True)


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


def checks(gate: wt.Gate) -> Case:
    return Case("check(sink)", "sink", ["model"], check=gate.admit("spender", "turn").check)


def decisions(gate: wt.Gate) -> Case:
    return Case("decide(name, 'turn')", "name", ["spender"], decide=gate.decide)


def burst(loop: asyncio.AbstractEventLoop, case: Case, calls: int) -> float:
    """The nanoseconds of each call, with its share of whatever the loop had to do."""
    start = time.perf_counter_ns()
    loop.call_soon(loop.stop)
    loop.run_forever()
    return (time.perf_counter_ns() - start) / calls + case.mean(calls)


def trial(case_of, joining, *, is_swapped: bool) -> tuple[float, float]:
    """The nanoseconds of a call on a gate that is alone, and on one in the ``joining`` block."""
    # Neither is always the one that was made first, in case its place in memory matters.
    gates = [make_gate(LIMIT), make_gate(LIMIT)][:: -1 if is_swapped else 1]
    before, after, block = [], [], contextlib.AsyncExitStack()
    with asyncio.Runner() as idle, asyncio.Runner() as busy:
        busy.run(block.enter_async_context(joining(gates[1])))
        alone, member = map(case_of, gates)
        calls = round(BURST_SECONDS * 1e9 / min(alone.mean(1000) for _ in range(5)))
        for case in (alone, member):
            case.mean(WARMING_BURSTS * calls)
        deadline = time.perf_counter() + TRIAL_SECONDS
        while time.perf_counter() < deadline:
            before.append(burst(idle.get_loop(), alone, calls))
            after += [burst(busy.get_loop(), member, calls) for _ in range(BURSTS_TO_ONE)]
        assert gates[1].status()["counts"]["denied"] == 0
        busy.run(block.aclose())
    return statistics.fmean(before), statistics.fmean(after)


def overhead(what: str, case_of, joining=contextlib.nullcontext) -> None:
    trials = [trial(case_of, joining, is_swapped=n % 2 == 1) for n in range(TRIALS)]
    added = sorted(after / before - 1 for before, after in trials)
    alone, low, high = statistics.median(before for before, _ in trials), added[LOW], added[HIGH]
    figure = f"{alone:.0f} ns {statistics.median(added):+.1%} ({low:+.1%} to {high:+.1%})"
    verdict = "met" if high <= GOAL else "MISSED" if low > GOAL else "NOT SHOWN"
    is_control = joining is contextlib.nullcontext
    report(what, figure, "" if is_control else f"within {GOAL:.0%}, {verdict}")


def measure(urls: list[str], gates: int) -> None:
    print(f"{gates} gates on {len(urls)} server(s)")
    fleet = f"of-{gates}"
    with contextlib.ExitStack() as stack:
        followers = []
        for number in range(1, gates):
            command = [sys.executable, __file__, urls[number % len(urls)], fleet]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            followers.append(stack.enter_context(process))
            process.stdout.readline()
        called_at, confirmed_in = asyncio.run(make_stops(urls[0], fleet))
        joining = functools.partial(join, server=urls[0], node="timed", fleet=fleet)
        unrecorded = functools.partial(joining, record=False)
        overhead("check, control", checks)
        overhead("check", checks, joining)
        overhead("decide, control", decisions)
        overhead("decide, with record=False", decisions, unrecorded)
        overhead("decide flat out, publishing the record", decisions, joining)
        revoked_at = [json.loads(follower.communicate()[0]) for follower in followers]
    reached_in = [max(times) - start for start, *times in zip(called_at, *revoked_at, strict=True)]
    for what, seconds in [("a stop reaches every node", reached_in), ("confirm", confirmed_in)]:
        cuts = statistics.quantiles([1000 * it for it in seconds], n=100, method="inclusive")
        verdict = f"p99 10 ms, {'met' if cuts[98] <= 10 else 'MISSED'}"
        figure = f"p50 {cuts[49]:.1f}, p99 {cuts[98]:.1f} ms"
        report(what, figure, verdict if seconds is reached_in else "")


def main(count: str = "1") -> None:
    if NATS_SERVER is None:
        print("the fleet is not measured: nats-server is not installed")
        return
    with tempfile.TemporaryDirectory() as directory, servers(directory, int(count)) as started:
        for gates in (2, 20):
            measure([server.url for server in started], gates)


if __name__ == "__main__":
    asyncio.run(follow(*sys.argv[1:])) if len(sys.argv) == 3 else main(*sys.argv[1:])
