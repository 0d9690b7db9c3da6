"""Who is in the fleet, and how far each has read its stops."""

from __future__ import annotations

import asyncio
import contextlib
import json
from dataclasses import dataclass
from typing import Any

from workticket.nats._streams import TRANSIENT, Streams

_FIELDS = {"node", "gate", "timeout", "applied", "mode", "tickets", "stops", "counts", "outcomes"}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


@dataclass(frozen=True)
class Receipt:
    """Which nodes have applied the stops and lifts. It is truthy unless some are ``pending``."""

    applied: tuple[str, ...]
    #: In contact, and yet to say so.
    pending: tuple[str, ...]
    #: Silent for longer than their timeout: dead, or refusing work until they have caught up.
    lost: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.pending


async def roll(streams: Streams) -> list[dict[str, Any]]:
    """Each node's last heartbeat, by name, and whether it has run out by the server's clock."""
    now, nodes = await streams.time(), []
    for message in await streams.nodes.latest():
        with contextlib.suppress(ValueError):
            # One that has left wrote an empty message.
            node = json.loads(message.data)
            if isinstance(node, dict) and node.keys() >= _FIELDS:
                is_lost = message.stored_at + node["timeout"] < now
                nodes.append(
                    {**node, "member": message.key, "heard": message.stored_at, "lost": is_lost}
                )
    replaced = {node["node"] for node in nodes if not node["lost"]}
    nodes = [node for node in nodes if not (node["lost"] and node["node"] in replaced)]
    return sorted(nodes, key=lambda node: node["node"])


async def await_applied(
    streams: Streams, seq: int, timeout: float, own: str | None = None
) -> tuple[Receipt, list[dict[str, Any]]] | None:
    """Wait for the nodes to read the stops up to ``seq``. ``None`` if they could not be listed.

    The member with the id ``own`` is the caller, and has them whatever its last heartbeat says.
    """
    found, pause = None, _FIRST_PAUSE
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not (found and found[0]):
                await asyncio.sleep(pause)
                pause = min(1.5 * pause, _LONGEST_PAUSE)
                with contextlib.suppress(*TRANSIENT):
                    nodes = await roll(streams)
                    found = _receipt(nodes, seq, own), nodes
    return found


def _receipt(nodes: list[dict[str, Any]], seq: int, own: str | None) -> Receipt:
    def has_applied(node: dict[str, Any]) -> bool:
        return bool(node["applied"] >= seq or node["member"] == own)

    behind = [node for node in nodes if not has_applied(node)]
    return Receipt(
        applied=tuple(node["node"] for node in nodes if has_applied(node)),
        pending=tuple(node["node"] for node in behind if not node["lost"]),
        lost=tuple(node["node"] for node in behind if node["lost"]),
    )
