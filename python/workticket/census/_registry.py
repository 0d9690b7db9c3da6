"""The registry: which names are seams, sinks and identity parsing."""

from __future__ import annotations

import difflib
import os
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from functools import cache
from pathlib import Path
from typing import Any, Self

SINKS = ("model", "tool", "spawn", "egress", "store", "post")
# What an admission guards, as a check guards its sink.
SEAM = "seam"
SHIPPED = Path(__file__).parent


class Patterns:
    """Each pattern matches the end of a dotted name, and its ``*`` stays within one part."""

    def __init__(self, patterns: Collection[str] = ()) -> None:
        self.listed = list(patterns)
        endings = "|".join(translate(pattern.rpartition(".")[2]) for pattern in patterns)
        # A quick first test, on the last part of a name alone.
        self.may_end_in = re.compile(endings or "(?!)").match
        self.match = cache(self._match)

    def _match(self, name: str) -> str | None:
        """The first pattern that matches. A call's result is not the function that gave it."""
        if not self.may_end_in(name.rpartition(".")[2]) or name.endswith("()"):
            return None
        parts = name.split(".")[::-1]
        for pattern in self.listed:
            wanted = pattern.split(".")[::-1]
            if len(parts) >= len(wanted) and all(map(fnmatchcase, parts, wanted)):
                return pattern
        return None


@dataclass(frozen=True, eq=False)
class Entry:
    """One ``[seam.NAME]`` or ``[sink.NAME]`` table."""

    name: str
    needs: str  # SEAM, or the sink
    calls: Patterns
    defs: Patterns
    guards: Patterns
    attached: frozenset[str]
    system: dict[str, str]  # function to principal
    optional: bool


@dataclass(frozen=True)
class Identity:
    owners: list[str]
    names: Patterns
    prefixes: tuple[str, ...]
    calls: Patterns
    defs: Patterns


@dataclass(frozen=True)
class Registry:
    """A registry file, joined with the standard calls that every census looks for."""

    path: Path
    include: list[str]
    exclude: list[str]
    entries: list[Entry]
    identity: Identity

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """Read a TOML file, or the shipped registry ``"probos"`` or ``"standard"``."""
        path = SHIPPED / f"{source}.toml" if source in ("probos", "standard") else Path(source)
        try:
            top = _table(_read(path), "the top level", "include exclude seam sink identity")
            entries = _entries(top, _read(SHIPPED / "standard.toml")["sink"])
            include, exclude = _strings(top, "include", ""), _strings(top, "exclude", "")
            return cls(path, include, exclude, entries, _identity(top))
        except UnicodeDecodeError:
            raise ValueError(f"{path}: not UTF-8; save it as UTF-8") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @property
    def attached(self) -> frozenset[str]:
        """The full name of every function that is said to be guarded at run time."""
        return frozenset().union(*(entry.attached for entry in self.entries))


def is_within(name: str, parents: Collection[str]) -> bool:
    return any(f"{name}.".startswith(f"{parent}.") for parent in parents)


def _read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def _entries(top: dict[str, Any], standard: dict[str, Any]) -> list[Entry]:
    seams = _table(top.get("seam", {}), "seam")
    sinks = _table(top.get("sink", {}), "sink", " ".join(SINKS))
    return [_entry(f"seam.{name}", SEAM, table, []) for name, table in seams.items()] + [
        _entry(f"sink.{name}", name, sinks.get(name, {"optional": True}), known.get("calls", []))
        for name in SINKS
        for known in [standard.get(name, {})]
    ]


def _entry(name: str, needs: str, value: object, standard: list[str]) -> Entry:
    table = _table(value, name, "calls defs guards attached system optional")
    where = f"{name}."
    pins = _table(table.get("system", {}), f"{where}system")
    optional = table.get("optional", False)
    if not isinstance(optional, bool):
        raise ValueError(f"{where}optional must be true or false")
    return Entry(
        name,
        needs,
        calls=Patterns(standard + _strings(table, "calls", where)),
        defs=Patterns(_strings(table, "defs", where)),
        guards=Patterns(_strings(table, "guards", where)),
        attached=frozenset(_strings(table, "attached", where)),
        system={f: who for who in pins for f in _strings(pins, who, f"{where}system.")},
        optional=optional,
    )


def _identity(top: dict[str, Any]) -> Identity:
    table = _table(top.get("identity", {}), "identity", "owners names prefixes calls defs")
    return Identity(
        owners=_strings(table, "owners", "identity."),
        names=Patterns(_strings(table, "names", "identity.")),
        prefixes=tuple(_strings(table, "prefixes", "identity.", form=r".+")),
        calls=Patterns(_strings(table, "calls", "identity.")),
        defs=Patterns(_strings(table, "defs", "identity.")),
    )


def _table(value: object, where: str, keys: str = "") -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be a table")
    for key in value:
        if keys and key not in keys.split():
            nearest = difflib.get_close_matches(key, keys.split(), n=1, cutoff=0)[0]
            raise ValueError(f"unknown key {key!r} in {where}; did you mean {nearest!r}?")
    return value


_DOTTED = r"([\w*<>-]+(\(\))?\.)*[\w*<>-]+"


def _strings(table: dict[str, Any], key: str, where: str, form: str = _DOTTED) -> list[str]:
    value = table.get(key, [])
    if not isinstance(value, list):
        raise ValueError(f"{where}{key} must be a list of strings")
    for item in value:
        if not isinstance(item, str) or not re.fullmatch(form, item):
            raise ValueError(f"{where}{key}: {item!r} is not a name such as 'package.Class.method'")
    return value
