"""The report's goal: 10,000,000 events within 30 s and 300 MB. It needs a release build, and Unix.

python benches/python/report.py [EVENTS]
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from multiprocessing import Process
from pathlib import Path
from time import perf_counter

import workticket as wt

GOAL_EVENTS, GOAL_SECONDS, GOAL_MEGABYTES = 10_000_000, 30, 300
PRINCIPALS = 2000
EVENTS_PER_ROUND = 10


def fill(store: Path, events: int) -> None:
    """Trees, spend and refusals, with an unknown principal and a new tool's name in each round."""
    logging.disable()
    with wt.Gate(store=store, mode="shadow") as gate:
        crew = [f"agent-{number}" for number in range(PRINCIPALS)]
        for name in crew:
            gate.enroll(name, rank="lieutenant")
        for number in range(events // EVENTS_PER_ROUND):
            root = gate.admit(crew[number % PRINCIPALS], "agentic_run", observed="admit")
            child = root.delegate(crew[number * 7 % PRINCIPALS], "delegated_task")
            child.hold("model", {"tokens": 800}).settle({"tokens": number % 1000})
            child.check("tool", f"eval_{number}")
            gate.check("egress", "example.com")
            gate.admit(f"stranger-{number}", "turn", observed="admit").close()
            root.close()
            if number % 10_000 == 0:
                gate.flush()
        # Folded repeats leave the count short.
        gate.flush()
        while int(wt.StoreReader(store).head().partition(":")[0]) < events:
            for _ in range(10_000):
                gate.admit(crew[0], "turn").close()
            gate.flush()


def main() -> None:
    events = int(sys.argv[1]) if len(sys.argv) > 1 else GOAL_EVENTS
    with tempfile.TemporaryDirectory() as directory:
        store, page = Path(directory, "store"), Path(directory, "report.html")
        # Elsewhere, because a child's peak memory starts from its parent's.
        filling = Process(target=fill, args=(store, events))
        filling.start()
        filling.join()

        command = [sys.executable, "-m", "workticket", "report", "--json"]
        start = perf_counter()
        child = subprocess.Popen([*command, "--store", store, "-o", page], stdout=subprocess.PIPE)
        record = json.load(child.stdout)["record"]
        usage = os.wait4(child.pid, 0)[2]
        seconds, kilobytes = perf_counter() - start, page.stat().st_size / 1000
    assert record["events"] >= events and not record["damage"]
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(
        f"{record['events']:,} events: {seconds:.1f} s, {megabytes:.0f} MB, page {kilobytes:.0f} kB"
    )
    if events >= GOAL_EVENTS:
        met = seconds <= GOAL_SECONDS and megabytes <= GOAL_MEGABYTES
        print(f"goal {GOAL_SECONDS} s and {GOAL_MEGABYTES} MB, {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    main()
