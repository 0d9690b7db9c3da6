"""A gate whose clock and seed a test controls, and a ticket that only such a gate accepts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from workticket._native import Gate, TestTicket

__all__ = ["TestGate", "TestTicket", "gate"]

_NEW_YEAR_2030 = 1_893_456_000


class TestGate(Gate):
    """A gate whose time stands still until it is moved. Its tickets can be guessed."""

    __test__ = False

    def advance(self, seconds: float) -> None:
        """Move time forward, and end whatever expires."""
        self._advance(seconds)

    def set_time(self, when: datetime | float) -> None:
        """Set the wall clock alone, forward or back."""
        self._set_utc(_nanoseconds(when))


def gate(
    policy: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    now: datetime | float = _NEW_YEAR_2030,
    **options: Any,
) -> TestGate:
    """Make a test gate. ``now`` is a datetime or Unix seconds; ``options`` are ``Gate``'s."""
    return TestGate(policy, _testing=(seed, _nanoseconds(now)), **options)


def _nanoseconds(when: datetime | float) -> int:
    seconds = when.timestamp() if isinstance(when, datetime) else when
    return round(seconds * 1_000_000) * 1000
