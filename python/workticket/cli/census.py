"""``workticket census``: find the seams and sinks that no guard covers."""

from __future__ import annotations

import argparse
from collections import Counter
from typing import TYPE_CHECKING

from workticket.cli import FAILED, OK, Subparsers
from workticket.cli._text import printable

if TYPE_CHECKING:
    from workticket.census import Census


def register(subparsers: Subparsers) -> None:
    summary = "find the seams and sinks of a Python tree, and fail on a new unguarded one"
    parser = subparsers.add_parser("census", help=summary, description=summary)
    add = parser.add_argument
    add("path", metavar="PATH", help="a source directory, or one script")
    add("--registry", metavar="FILE", help="TOML, or 'probos' (default: the nearest census.toml)")
    add("--baseline", metavar="FILE", help="default: NAME.baseline.json beside the registry")
    add("--freeze", action="store_true", help="accept the tree as it is, and write the baseline")
    add("--all", action="store_true", help="list every site, not just the failures")
    add("--json", action="store_true", help="print the whole result as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    import dataclasses
    import json

    from workticket import census

    take = census.freeze if args.freeze else census.take
    result = take(args.path, registry=args.registry, baseline=args.baseline)
    if args.json:
        fields = {**dataclasses.asdict(result), "blind_spots": census.BLIND_SPOTS}
        print(json.dumps(fields, default=str, indent=2))
    else:
        lines = [*_summary(result, args.all), "", "Not seen:"]
        lines += [f"- {spot}" for spot in census.BLIND_SPOTS]
        print("\n".join(map(printable, [*lines, "", *_verdict(result)])))
    return FAILED if result.failures else OK


def _summary(result: Census, every_site: bool) -> list[str]:
    lines = [f"registry: {result.registry}", f"baseline: {result.baseline or 'none'}", ""]
    if every_site:
        lines += [f"{s.path}:{s.line}: {s.status}: {s.key}: {s.reason}" for s in result.sites]
        lines.append("")
    counts: Counter[tuple[str, str]] = Counter((s.entry, s.status) for s in result.sites)
    columns = ("ticketed", "system", "unguarded")
    entries = sorted({entry for entry, _ in counts} - {"identity"})
    width = max(map(len, entries), default=0)
    lines.append(" " * width + "".join(f"{column:>11}" for column in columns))
    lines += [e.ljust(width) + "".join(f"{counts[e, c]:>11}" for c in columns) for e in entries]
    return [*lines, f"ad-hoc identity parsing: {counts['identity', 'identity']}"]


def _verdict(result: Census) -> list[str]:
    read = f"{len(result.sites)} sites in {result.files} files"
    if not result.failures:
        return [f"passed: {read}, nothing new"]
    advice = "Add a guard, pin system work in the registry, or accept the tree with --freeze."
    return [*result.failures, "", f"failed: {read}. {advice}"]
