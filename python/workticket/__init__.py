"""One admission decision and a revocable ticket for each unit of AI-agent work."""

from workticket._errors import Denied, PolicyError, Refused, StoreError
from workticket._native import (
    Balance,
    Denial,
    Escalation,
    Gate,
    Hold,
    NearLimit,
    Request,
    StopResult,
    StoreReader,
    Ticket,
    current,
)

__all__ = [
    "Balance",
    "Denial",
    "Denied",
    "Escalation",
    "Gate",
    "Hold",
    "NearLimit",
    "PolicyError",
    "Refused",
    "Request",
    "StopResult",
    "StoreError",
    "StoreReader",
    "Ticket",
    "current",
]
