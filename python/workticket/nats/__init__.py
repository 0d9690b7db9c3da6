"""One stop and one budget across processes and machines, on NATS JetStream.

It needs the extra: ``pip install workticket[nats]``.
"""

from __future__ import annotations

try:
    import nats  # noqa: F401
except ModuleNotFoundError as error:
    message = "a fleet needs nats-py; install it with: pip install 'workticket[nats]'"
    raise ModuleNotFoundError(message, name=error.name) from None

from workticket.nats._node import Fleet, join
from workticket.nats._roll import Receipt
from workticket.nats._streams import FleetError

__all__ = ["Fleet", "FleetError", "Receipt", "join"]
