"""How much `wt.intercept` slows code that neither spawns nor connects.

An audit hook that does nothing is timed last, because it cannot be removed.
"""

import copy
import json
import logging
import os
import sys
from collections.abc import Callable
from timeit import timeit

import workticket as wt

ROUNDS = 100
GOAL = 0.02
DATA = [{"id": n, "tags": ["a", "b"], "more": {"x": [1.5, None]}} for n in range(50)]

logger = logging.getLogger("benchmark")
logger.addHandler(logging.NullHandler())

WORK: dict[str, Callable[[], object]] = {
    "arithmetic": lambda: sum(n * n for n in range(5000)),
    "json": lambda: [json.loads(json.dumps(DATA)) for _ in range(3)],
    "deepcopy, which calls id": lambda: copy.deepcopy(DATA),
    "logging, which reads frames": lambda: [logger.warning("line") for _ in range(50)],
    "open": lambda: [open(os.devnull, "rb").close() for _ in range(50)],
}


def once(work: Callable[[], object]) -> float:
    return min(timeit(work, number=1) for _ in range(3))


def main() -> None:
    gate = wt.Gate()
    # What it imports stays after it is removed, and a log record looks among the loaded modules.
    log = WORK["logging, which reads frames"]
    unloaded = min(once(log) for _ in range(ROUNDS))
    wt.intercept(gate).remove()
    loaded = min(once(log) for _ in range(ROUNDS))
    print(f"the modules that it loads slow logging by {loaded / unloaded - 1:+.1%}\n")

    bare: dict[str, list[float]] = {name: [] for name in WORK}
    intercepted: dict[str, list[float]] = {name: [] for name in WORK}
    for _ in range(ROUNDS):
        for name, work in WORK.items():
            bare[name].append(once(work))
        with wt.intercept(gate):
            for name, work in WORK.items():
                intercepted[name].append(once(work))

    sys.addaudithook(lambda event, arguments: None)
    print(f"{'slowdown':<30}{'wt.intercept':>14}{'empty audit hook':>18}  goal")
    for name, work in WORK.items():
        ours = min(intercepted[name]) / min(bare[name]) - 1
        hooked = min(once(work) for _ in range(ROUNDS)) / min(bare[name]) - 1
        verdict = "met" if ours < GOAL else "MISSED"
        print(f"{name:<30}{ours:>+14.1%}{hooked:>+18.1%}  under {GOAL:.0%}, {verdict}")


if __name__ == "__main__":
    main()
