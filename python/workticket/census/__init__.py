"""Find every seam and sink in a Python tree, and fail when one has no guard.

In a test, call ``check("src")``. From a shell, run ``workticket census src``.
"""

from __future__ import annotations

import gc
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from workticket.census._baseline import Baseline
from workticket.census._classify import Classifier, Site
from workticket.census._registry import SHIPPED, Registry
from workticket.census._scan import Module
from workticket.census._tree import read_tree

__all__ = ["Census", "Registry", "Site", "check", "freeze", "take"]

_Path: TypeAlias = str | os.PathLike[str]

BLIND_SPOTS = (
    "calls that no registry pattern names, such as a client in an untyped variable of another name",
    "computed names, eval, generated code, native code, and linked, hidden or excluded folders",
    "whether a guard runs on the right ticket and name, is enforced, and has its answer heeded",
    "a path around the guard of a registered definition, and whether attachment really happens",
    "identity parsing by slicing, by comparison or under an unlisted name",
)


@dataclass(frozen=True)
class Census:
    """What one census found. It passes if ``failures`` is empty."""

    registry: Path
    baseline: Path | None
    files: int
    sites: list[Site] = field(repr=False)
    failures: list[str]


def take(path: _Path, *, registry: _Path | None = None, baseline: _Path | None = None) -> Census:
    """Class every site under ``path``, and compare the result with the baseline.

    ``registry`` defaults to the nearest ``census.toml``, else to a shipped one. ``baseline``
    defaults to ``NAME.baseline.json`` beside it, if there is one. Bad input raises ``ValueError``
    or ``OSError``.
    """
    return _take(Path(path), registry, baseline, freezing=False)


def check(path: _Path, *, registry: _Path | None = None, baseline: _Path | None = None) -> Census:
    """Like ``take``, but raise ``AssertionError`` with the failures, if there are any."""
    __tracebackhide__ = True
    result = take(path, registry=registry, baseline=baseline)
    if result.failures:
        raise AssertionError("\n".join([f"the census of {path} failed:", *result.failures]))
    return result


def freeze(path: _Path, *, registry: _Path | None = None, baseline: _Path | None = None) -> Census:
    """Like ``take``, but first write the tree's present state as the baseline."""
    return _take(Path(path), registry, baseline, freezing=True)


def _take(root: Path, source: _Path | None, baseline: _Path | None, *, freezing: bool) -> Census:
    registry = Registry.load(_nearest_registry(root) if source is None else source)
    file = registry.path.with_suffix(".baseline.json") if baseline is None else Path(baseline)
    if freezing and baseline is None and registry.path.parent == SHIPPED:
        raise ValueError(
            "name the file to write with --baseline, or add a census.toml (even empty)"
        )
    is_frozen = freezing or baseline is not None or file.exists()
    with _collector_paused():
        modules = read_tree(root, registry)
        sites = Classifier(modules, registry).sites()
    guards = Counter(f"{f.name}: {g}" for m in modules for f in m.functions for g in f.guards)
    if freezing:
        Baseline.of(sites, guards).write(file)
    frozen = Baseline.read(file) if is_frozen else Baseline(Counter(), Counter())
    failures = [*_dead_entries(registry, modules, sites), *frozen.failures(sites, guards)]
    return Census(registry.path, file if is_frozen else None, len(modules), sites, failures)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Collecting while syntax trees are built frees nothing, and is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _nearest_registry(root: Path) -> _Path:
    root = root.resolve(strict=True)
    for folder in (root, *root.parents):
        if (folder / "census.toml").is_file():
            return folder / "census.toml"
    packages = (root.parent / "probos", root / "probos", root / "src" / "probos")
    is_probos = any((p / "__init__.py").is_file() and p.is_relative_to(root) for p in packages)
    return "probos" if is_probos else "standard"


def _dead_entries(registry: Registry, modules: list[Module], sites: list[Site]) -> Iterator[str]:
    """A line of the registry that names nothing hides a rename or a typo."""
    functions = {function.name for module in modules for function in module.functions}
    matched = {site.entry for site in sites}
    for entry in registry.entries:
        if entry.name not in matched and not entry.optional:
            yield f"{entry.name} matches nothing: correct its patterns, or set optional = true"
        for name in sorted((entry.attached | entry.system.keys()) - functions):
            yield f"{entry.name} lists {name}, which the tree does not define"
