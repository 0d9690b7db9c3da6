"""Biscuit: a signed bearer token, which needs no live gate to check."""

from datetime import UTC, datetime, timedelta
from typing import Any

from biscuit_auth import (
    AuthorizationError,
    AuthorizerBuilder,
    Biscuit,
    BiscuitBuilder,
    BlockBuilder,
    KeyPair,
)

from timing import Case
from workload import AGENT, TOOLS, verify_scope

TTL = timedelta(hours=1)


def check(links: int) -> Case:
    """Checks a tool against a token whose signatures were verified once."""
    return _case("authorizer.build(token).authorize()", links)


def verify_and_check(links: int) -> Case:
    """Parses the token, verifies every signature, and checks a tool."""
    return _case("authorizer.build(parse(wire, root)).authorize()", links)


def _case(statement: str, links: int) -> Case:
    key = KeyPair()
    token = _issue(key, links)
    wire, root = bytes(token.to_bytes()), key.public_key
    authorizers = {tool: _authorizer(tool) for tool in TOOLS}
    parsed = Biscuit.from_bytes(wire, root)
    verify_scope(lambda tool: authorizers[tool].build(parsed).authorize(), AuthorizationError)
    rows = [authorizers[tool] for tool in AGENT.tools]
    return Case(
        statement, "authorizer", rows, token=parsed, parse=Biscuit.from_bytes, wire=wire, root=root
    )


def _issue(key: KeyPair, links: int) -> Biscuit:
    """The first block names the tools; the rest add only an expiry."""
    expiry = {"expiry": datetime.now(UTC) + TTL}
    first = "check if tool($t), time($now), {tools}.contains($t), $now < {expiry};"
    token = BiscuitBuilder(first, {"tools": set(AGENT.tools), **expiry}).build(key.private_key)
    for _ in range(1, links):
        token = token.append(BlockBuilder("check if time($now), $now < {expiry};", expiry))
    return token


def _authorizer(tool: str) -> Any:
    """The time is supplied here, once, which spares Biscuit a new authorizer for each check."""
    # Biscuit's type stubs lack the methods used below.
    authorizer: Any = AuthorizerBuilder("tool({tool}); allow if true;", {"tool": tool})
    authorizer.set_time()
    # The default, a millisecond, turns a pause of the thread into a denial.
    limits = authorizer.limits()
    limits.max_time = TTL
    authorizer.set_limits(limits)
    return authorizer
