"""``workticket stop``, ``lift``, ``approve``, ``reject`` and ``top-up``: orders to a gate."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Mapping

from workticket.cli import FAILED, OK, Subparsers, _fleet
from workticket.cli._store import (
    LocalStore,
    add_command,
    add_timeout,
    amount,
    by_unit,
    counted,
    show,
    whole_number,
)

TYPE_CHECKING = False  # a stop waits for every import here
if TYPE_CHECKING:
    import pathlib
    from typing import Any

KEY_VARIABLE = "WORKTICKET_KEY_FILE"
_APPLIED = "It returns once the store's owner has applied it, and exits with 1 if that has not."


def register(subparsers: Subparsers) -> None:
    def command(
        name: str, run: Callable[[argparse.Namespace], int], summary: str, details: str = _APPLIED
    ) -> argparse.ArgumentParser:
        parser = add_command(subparsers, name, run, summary, details)
        add_timeout(parser)
        if name in ("lift", "approve", "top-up"):
            parser.add_argument(
                "--key-file",
                metavar="FILE",
                default=os.environ.get(KEY_VARIABLE),
                help=f"the operator key that the owner was given (default: ${KEY_VARIABLE})",
            )
        return parser

    stop = command(
        "stop",
        _stop,
        "stop a principal, or all work, until the stop is lifted",
        "Exits with 0 once the stop is saved, reaches someone and is enforced. Otherwise it exits "
        "with 1 and says why; the stop still stands, and with no owner it waits for the next.",
    )
    _add_target(stop, "stop the whole vessel, but for essential system principals")
    stop.add_argument("--reason", default="", metavar="TEXT", help="why, for the record")
    lift = command("lift", _lift, "undo a stop; no ticket comes back")
    _add_target(lift, "lift the vessel's stop, and leave those of principals")
    for name, run in (("approve", _approve), ("reject", _reject)):
        answer = command(name, run, f"{name} a request that waits for an operator")
        answer.add_argument("id", type=whole_number, metavar="ID", help="as status lists it")
    top_up = command("top-up", _top_up, "raise an account's limit until its window ends")
    top_up.add_argument("account", metavar="ACCOUNT", help="as the policy names it")
    top_up.add_argument(
        "amounts", type=amount, nargs="+", metavar="UNIT=NUMBER", help="what to add"
    )


def _add_target(parser: argparse.ArgumentParser, everyone: str) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("name", nargs="?", metavar="NAME", help="an id, a callsign or an alias")
    target.add_argument("--all", action="store_true", help=everyone)
    _fleet.add_options(parser)


def _stop(args: argparse.Namespace) -> int:
    # A reason that is not valid text must not keep a stop from being made.
    reason = args.reason.encode(errors="replace").decode()
    if args.nats is not None:
        return _fleet.stop(args, reason)
    order = {"order": "stop", "name": args.name, "reason": reason}
    reply = LocalStore(args.store).send(order, args.timeout)
    is_whole, lines = describe_stop(args.name, reply)
    show(args, {"ok": is_whole, **reply}, lines)
    return OK if is_whole else FAILED


def describe_stop(name: str | None, reply: Mapping[str, Any]) -> tuple[bool, list[str]]:
    """Return whether the stop has had its whole effect, and what to tell the operator."""
    whom = "the whole vessel" if name is None else name
    if reply["result"] != "stopped":
        return False, [
            {
                "no_owner": f"no owner is running; the stop of {whom} holds once one starts",
                "no_answer": f"the owner has not answered; the stop of {whom} waits for it",
                "unreported": f"the owner has stopped {whom}, but cannot write to the disk",
                "refused": f"not stopped: {reply.get('reason')}",
            }[reply["result"]]
        ]
    doubts = []
    if not reply["known"]:
        doubts.append(f"nobody is named {whom}; the stop holds for whoever takes that name")
    if not reply["enforced"]:
        doubts.append("the gate is only shadowing some or all of this stop, so work may go on")
    if reply["unsaved"]:
        doubts.append(f"the owner could not save it, so its order stays: {reply['unsaved']}")
    done = (
        [f"stopped {whom}; {counted(reply['revoked'], 'ticket')} revoked"] if reply["known"] else []
    )
    return not doubts, done + doubts


def _lift(args: argparse.Namespace) -> int:
    if args.nats is not None:
        return _fleet.lift(args, _key(args))
    whom = "the vessel" if args.name is None else args.name
    return _give(args, {"order": "lift", "name": args.name}, f"lifted the stop of {whom}")


def _approve(args: argparse.Namespace) -> int:
    return _give(args, {"order": "approve", "id": args.id}, f"approved {args.id}")


def _reject(args: argparse.Namespace) -> int:
    return _give(args, {"order": "reject", "id": args.id}, f"rejected {args.id}")


def _top_up(args: argparse.Namespace) -> int:
    order = {"order": "top_up", "account": args.account, "amounts": by_unit(args.amounts)}
    added = ", ".join(f"{number:,} {unit}" for unit, number in args.amounts)
    return _give(args, order, f"added {added} to {args.account} until its window ends")


def _key(args: argparse.Namespace) -> pathlib.Path:
    from pathlib import Path

    if not args.key_file:
        raise ValueError(f"this order must be signed; give --key-file, or set ${KEY_VARIABLE}")
    return Path(args.key_file)


def _give(args: argparse.Namespace, order: dict[str, Any], done: str) -> int:
    store = LocalStore(args.store)
    reply = store.send(order, args.timeout, _key(args) if "key_file" in args else None)
    message = {
        "done": done,
        "refused": f"the owner refused: {reply.get('reason')}",
        "no_owner": "no owner is running, so nothing was done",
        "no_answer": "the owner has not answered; see status before you try again",
        "unreported": "the owner cannot write its answer; check the disk, then see status",
    }[reply["result"]]
    is_done = reply["result"] == "done"
    show(args, {"ok": is_done, **reply}, [message])
    return OK if is_done else FAILED
