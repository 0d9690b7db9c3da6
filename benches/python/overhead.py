"""Times a path with workticket and without it, and prints what workticket adds."""

import gc
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any

from timing import Case

SECONDS = 1.0
LEAST_ROUNDS = 7


def heading(title: str) -> None:
    print(f"\n{title + ', in us':<50}{'without':>12}{'with':>12}{'added':>12}")


def compare(
    what: str,
    bare: Callable[[], object],
    governed: Callable[[], object],
    *,
    per: int = 1,
    during: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> None:
    """Each figure is the best of alternating rounds, and one call does ``per`` operations.

    The governed rounds run in a ``during()`` block, which is not timed.
    """
    without, with_it = (Case("call()", "_", [None], call=call) for call in (bare, governed))
    with during():
        with_it.round_size()
    # The same for both, so that neither has the luck of shorter rounds.
    size = without.round_size()
    gc.collect()
    gc.freeze()
    rounds, deadline = [], perf_counter() + SECONDS
    while len(rounds) < LEAST_ROUNDS or perf_counter() < deadline:
        first = without.mean(size)
        with during():
            rounds.append((first, with_it.mean(size)))
    gc.unfreeze()
    before, after = (min(times) / per / 1000 for times in zip(*rounds, strict=True))
    figures = f"{before:>12,.2f}{after:>12,.2f}{after - before:>+12,.2f}"
    print(f"  {what:<48}{figures}{after / before - 1:>+9,.0%}", flush=True)


async def repeat(count: int, call: Callable[[], Awaitable[object]]) -> None:
    """So that starting the event loop is a small part of the time."""
    for _ in range(count):
        await call()
