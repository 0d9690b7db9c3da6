"""``workticket keygen``: a new operator key."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from workticket.cli import OK, Subparsers
from workticket.cli._store import add_command, show


def register(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers,
        "keygen",
        run,
        "write a new operator key, which signs lifts, approvals and top-ups",
        "Give it to the gate as operator_key, and to those commands as --key-file. Keep it where "
        "no agent can read it. It never replaces a file.",
    )
    parser.add_argument("file", metavar="FILE", help="where to write it, outside the store")


def run(args: argparse.Namespace) -> int:
    import secrets

    if args.store and Path(args.file).resolve().is_relative_to(Path(args.store).resolve()):
        raise ValueError("whoever can leave orders could read a key in the store; put it elsewhere")
    with open(args.file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(f"{secrets.token_hex(32)}\n".encode())
    show(args, {"key_file": args.file}, [f"wrote {args.file}; keep it where no agent can read it"])
    return OK
