"""Receipts for an optional code graph that can never pass for proof."""

from __future__ import annotations

import tomllib
from typing import Any

from workticket._native import CONTEXT_POLICY, Context, summarize_runs, validate_run
from workticket._native import evaluate_receipt as evaluate

__all__ = [
    "Blocked",
    "Context",
    "Damaged",
    "evaluate",
    "policy",
    "summarize_runs",
    "validate_run",
]


class Blocked(Exception):
    """The task's state, or its provider's, does not allow this now."""


class Damaged(Blocked):
    """The task's stored history is not what was written."""


def policy() -> dict[str, Any]:
    """A new copy of the policy with the three roles, to add to and pass to ``Gate``."""
    return tomllib.loads(CONTEXT_POLICY)
