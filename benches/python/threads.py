"""How checks scale over threads that share a gate. Run it on free-threaded Python.

Processes share nothing, so they show how far this machine lets anything scale.
"""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from itertools import repeat

import workticket as wt

ROUNDS = 15
LOOPS = 200_000
CALLS = 5 * LOOPS


def check(gate: wt.Gate, ticket: wt.Ticket) -> None:
    for _ in repeat(None, LOOPS):
        ticket.check("model")
        ticket.check("model")
        ticket.check("model")
        ticket.check("model")
        ticket.check("model")


def check_a_tool(gate: wt.Gate, ticket: wt.Ticket) -> None:
    for _ in repeat(None, LOOPS):
        ticket.check("tool", "read_file")
        ticket.check("tool", "read_file")
        ticket.check("tool", "read_file")
        ticket.check("tool", "read_file")
        ticket.check("tool", "read_file")


def check_the_current_ticket(gate: wt.Gate, ticket: wt.Ticket) -> None:
    with ticket.use():
        for _ in repeat(None, CALLS):
            gate.check("model")


Work = Callable[[wt.Gate, wt.Ticket], None]


@cache
def shared() -> tuple[wt.Gate, wt.Ticket]:
    gate = wt.Gate()
    gate.enroll("scout", rank="lieutenant")
    return gate, gate.admit("scout", "turn")


def own_ticket(work: Work) -> None:
    gate, _ = shared()
    work(gate, gate.admit("scout", "turn"))


def same_ticket(work: Work) -> None:
    work(*shared())


def rate(pool: Executor, workers: int, run: Callable[[Work], None], work: Work) -> float:
    """Millions of checks a second, from all the workers together."""
    started = time.perf_counter()
    list(pool.map(run, repeat(work, workers)))
    return workers * CALLS / (time.perf_counter() - started) / 1e6


def main() -> None:
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        sys.exit("the GIL is on; run this with python3.14t")
    cores = os.process_cpu_count() or 1
    shared()
    with ThreadPoolExecutor(cores) as threads, ProcessPoolExecutor(cores) as processes:
        columns = {
            "1 thread": (threads, 1, own_ticket),
            f"{cores}, own tickets": (threads, cores, own_ticket),
            f"{cores}, one ticket": (threads, cores, same_ticket),
            f"{cores} processes": (processes, cores, own_ticket),
        }
        print(f"{'million checks a second':<26}" + "".join(f"{name:>18}" for name in columns))
        for work in (check, check_a_tool, check_the_current_ticket):
            rounds = [[rate(*column, work) for column in columns.values()] for _ in range(ROUNDS)]
            best = [max(rates) for rates in zip(*rounds, strict=True)]
            cells = "".join(f"{each:>10.1f} ({each / best[0]:.2f}x)" for each in best)
            print(f"{work.__name__.replace('_', ' '):<26}{cells}")


if __name__ == "__main__":
    main()
