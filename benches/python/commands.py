"""The commands that read a store or a policy, at a usual size and at ten and a hundred times that.

Each time is of a whole process, and the best of a few. The last column is what each further item
costs, which should not grow from one size to the next.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import workticket as wt

SIZES = (100, 1000, 10_000)
EVENTS_EACH = 20
ROUNDS = 3


def write_policy(path: Path, patterns: int) -> None:
    lines = ['ranks = ["crew"]', "[kind.run]", 'ttl = "1h"', "[classes]"]
    lines += [
        f"c{n} = {{ tool = {[f't{n}_{k}' for k in range(patterns // 10)]} }}" for n in range(10)
    ]
    path.write_text("\n".join([*lines, "[rank.crew]", 'grants = ["c0", "c1"]']))


def seconds(*arguments: object, lines: int = 1) -> float:
    command, times = [sys.executable, "-m", "workticket", *map(str, arguments)], []
    for _ in range(ROUNDS):
        start = perf_counter()
        output = subprocess.check_output(command, env=os.environ | {"PYTHONUNBUFFERED": ""})
        times.append(perf_counter() - start)
        assert output.count(b"\n") >= lines
    return min(times)


def measure(directory: Path, size: int) -> dict[str, tuple[int, float]]:
    """Each command's number of items, and its seconds."""
    policy, store, events = directory / "policy.toml", directory / "store", size * EVENTS_EACH
    write_policy(policy, size)
    with wt.Gate(policy, store=store, max_tickets=2 * size) as gate:
        crew = [f"agent-{number}" for number in range(size)]
        for name in crew:
            gate.enroll(name, rank="crew")
        for _ in range(EVENTS_EACH // 2 - 1):
            for name in crew:
                gate.admit(name, "run").close()
            gate.flush()
        tickets = [gate.admit(name, "run", work_item=f"item of {name}") for name in crew]
        gate.flush()
        at = ("--store", store)
        return {
            "status, live tickets": (len(tickets), seconds("status", *at, lines=size)),
            "status --json": (size, seconds("status", "--json", *at, lines=size)),
            "log, events": (events, seconds("log", *at, lines=events)),
            "log --json": (events, seconds("log", "--json", *at, lines=events)),
            "log --principal": (events, seconds("log", "--principal", crew[0], *at)),
            "explain, principals": (size, seconds("explain", crew[0], "run", *at)),
            "policy check, patterns": (size, seconds("policy", "check", policy)),
        }


def main() -> None:
    results = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as directory:
            results.append(measure(Path(directory), size))
    print(f"\n{'command, items':<28}{'items':>10}{'ms':>10}{'us each':>10}")
    for command in results[0]:
        least, start = results[0][command]
        for items, took in (result[command] for result in results):
            each = f"{(took - start) * 1e6 / (items - least):>10.2f}" if items > least else ""
            print(f"  {'' if each else command:<26}{items:>10,}{took * 1e3:>10,.1f}{each}")


if __name__ == "__main__":
    main()
