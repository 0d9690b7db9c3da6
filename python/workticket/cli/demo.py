"""``workticket demo``."""

from __future__ import annotations

import argparse
from pathlib import Path

from workticket.cli import OK, Subparsers
from workticket.cli._text import printable


def register(subparsers: Subparsers) -> None:
    summary = "watch a small crew of agents work under a gate"
    parser = subparsers.add_parser("demo", help=summary, description=summary)
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("workticket-demo.html"),
        metavar="FILE",
        help="where to write the run's report (default: %(default)s)",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    import asyncio
    import tempfile

    from workticket import _demo, report

    with tempfile.TemporaryDirectory(prefix="workticket-demo-") as store:
        asyncio.run(_demo.play(Path(store)))
        report.write(store, args.output)
    print(f"\nThe report on this run: {printable(str(args.output.resolve()))}")
    return OK
