"""Recognising a guard, and what it guards."""

from __future__ import annotations

import ast
import re

from workticket.census._names import Names, Scope, last, text
from workticket.census._registry import SEAM, SINKS

_ADMISSIONS = {"admit", "decide", "delegate"}
_CHECKS = {"check", "hold", "hold_when_free"}
METHODS = {*_ADMISSIONS, *_CHECKS, "guard", "shadow_at", "hold_at", "check_at"}

# A gate or a ticket is known by its name, its class or where it came from.
_HOLDER = re.compile(
    r"(^|[._])(gate|ticket)(\(\))?$|^workticket\.(.*\.)?(current|attach)\(\)$"
    r"|(^|[._])(gate|ticket)(\(\))?(\.(admit|decide|delegate)\(\))+$",
    re.IGNORECASE,
)
_BY_SINK = {sink: [sink] for sink in SINKS}
_BY_EFFECT = {
    "model_call": ["model"],
    "tool": ["tool"],
    "subprocess": ["spawn"],
    "egress": ["egress"],
    "store_write": ["store", "post"],
}


def guarded_by(call: ast.Call, callees: Names, scope: Scope, *, decorates: bool) -> list[str]:
    """The sinks that ``call`` checks, or ``SEAM`` if it admits."""
    for callee in callees:
        receiver, _, method = callee.rpartition(".")
        if method not in METHODS or decorates != (method == "guard"):
            continue
        if method in ("shadow_at", "hold_at"):
            return [SEAM]
        if method == "check_at":
            return _named(_keyword(call, "effect"), _BY_EFFECT, scope)
        if _HOLDER.search(receiver):
            if method in _ADMISSIONS:
                return [SEAM]
            return _named(call.args[0] if call.args else _keyword(call, "sink"), _BY_SINK, scope)
    return []


def _keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _named(node: ast.expr | None, choices: dict[str, list[str]], scope: Scope) -> list[str]:
    """Read a literal, or a constant whose name ends in one, such as ``EFFECT_TOOL``."""
    if node is None:
        return []
    if literal := text(node):
        return choices.get(literal, [])
    for name in scope.names(node):
        for choice, sinks in choices.items():
            if f"_{last(name)}".endswith(f"_{choice.upper()}"):
                return sinks
    return []
