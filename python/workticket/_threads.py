"""Keeps the current ticket from new threads, where Python would hand it on.

Free-threaded Python starts a thread in a copy of its starter's context. A pool's worker would then
run every later job under the first submitter's ticket, out of reach of a stop of the others.
"""

from __future__ import annotations

import functools
import threading

from workticket._native import context_variable


def start_with_no_ticket() -> None:
    original, current = threading.Thread.start, context_variable()

    @functools.wraps(original)
    def start(self: threading.Thread) -> None:
        token = current.set(None)
        try:
            original(self)
        finally:
            current.reset(token)

    threading.Thread.start = start  # type: ignore[method-assign]
