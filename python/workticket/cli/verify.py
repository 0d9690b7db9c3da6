"""``workticket verify``: whether the record is as it was written."""

from __future__ import annotations

import argparse
import sys
import time

from workticket import StoreError
from workticket.cli import FAILED, OK, Subparsers
from workticket.cli._store import LocalStore, add_command, counted, show


def register(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers,
        "verify",
        run,
        "check that no event, saved stop or spend was edited, removed or reordered",
        "It prints the chain's head. Keep that elsewhere: only a head given back shows that the "
        "end was cut off or the whole chain rewritten. Exits with 1, and names the place, if the "
        "store is not as it was written.",
    )
    parser.add_argument("--head", metavar="NUMBER:HASH", help="a head that was printed earlier")


def run(args: argparse.Namespace) -> int:
    store = LocalStore(args.store)
    try:
        with _Progress() as progress:
            sound = store.reader().verify(args.head, progress=progress)
    except StoreError as error:
        if error.kind != "damaged":
            raise
        first, last = error.events or (None, None)
        result = {"ok": False, "first": first, "last": last, "damage": str(error)}
        show(args, result, [f"FAILED: {error}"])
        return FAILED
    lines = [f"ok: {counted(sound['last'] - sound['first'] + 1, 'event')}"]
    if sound["first"] > 1:
        lines[0] += f"; retention has removed the {sound['first'] - 1:,} before them"
    show(args, {"ok": True, **sound}, [*lines, f"head: {sound['head']}"])
    return OK


class _Progress:
    """One line that changes on a terminal, and a line now and then anywhere else."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + 0.5
        self._shown = ""

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (0.1 if self._is_terminal else 5)
        self._shown = f"verifying: {done:,} of {total:,} events ({done / max(total, 1):.0%})"
        print(self._shown, end="\r" if self._is_terminal else "\n", file=sys.stderr, flush=True)

    def __enter__(self) -> _Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_terminal and self._shown:
            print(" " * len(self._shown), end="\r", file=sys.stderr, flush=True)
