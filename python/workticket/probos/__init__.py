"""Puts ProbOS under a gate, with no edit to ProbOS. Call ``attach`` once, before it boots."""

from workticket.probos._attachment import AttachError, attach, attached, detach
from workticket.probos._call_sites import TicketHold, check_at, hold_at, shadow_at
from workticket.probos._wiring import Attached

__all__ = [
    "AttachError",
    "Attached",
    "TicketHold",
    "attach",
    "attached",
    "check_at",
    "detach",
    "hold_at",
    "shadow_at",
]
