"""Lets one thread pass the interception, for a call that is checked already or is our own."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator


class _Thread(threading.local):
    is_exempt = False


thread = _Thread()


@contextlib.contextmanager
def block() -> Iterator[None]:
    before, thread.is_exempt = thread.is_exempt, True
    try:
        yield
    finally:
        thread.is_exempt = before
