"""Finding and reading the modules of a tree. Nothing in it is imported or run."""

from __future__ import annotations

import ast
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from workticket.census._registry import Registry, is_within
from workticket.census._scan import Module, Scanner


def read_tree(root: Path, registry: Registry) -> list[Module]:
    sources = list(_sources(root))
    packages = {package.partition(".")[0] or path.stem for path, package in sources}
    scanner = Scanner(registry, packages)
    modules = []
    for path, package in sources:
        name = package if path.stem == "__init__" else f"{package}.{path.stem}".lstrip(".")
        if not is_within(name, registry.include or [name]) or is_within(name, registry.exclude):
            continue
        module = Module(name, str(path))
        try:
            scanner.scan(_parse(path), module, package)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            place = f"{path}:{line}" if (line := getattr(error, "lineno", 0)) else path
            raise ValueError(
                f"{place}: cannot read it as Python ({getattr(error, 'msg', error)}); "
                f"fix it, use a newer Python, or add {name!r} to `exclude` in the registry"
            ) from None
        modules.append(module)
    if not modules:
        raise ValueError(f"{root}: no Python file here that {registry.path} includes")
    return modules


def _parse(path: Path) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(path.read_bytes())


def _sources(root: Path) -> Iterator[tuple[Path, str]]:
    """Each file, with the name of its package."""
    full = root.resolve(strict=True)
    if _is_package(full.parent):
        raise ValueError(f"{root} is only part of a package; give the package's top directory")
    if root.is_file():
        yield root, ""
        return
    packages = {root: (full.name if _is_package(root) else "", _is_package(root))}
    for name, folders, files in os.walk(root, onerror=_raise):
        folder = Path(name)
        package, is_inside = packages[folder]
        folders[:] = sorted(each for each in folders if not _is_foreign(folder / each))
        for each in folders:
            is_top = not is_inside and _is_package(folder / each)
            inner = each if is_top else f"{package}.{each}".lstrip(".")
            packages[folder / each] = (inner, is_inside or is_top)
        for file in sorted(files):
            if file.endswith((".py", ".pyw")) and not file.startswith("."):
                yield folder / file, package


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _is_foreign(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").is_file() or folder.name == "node_modules"
    return is_environment or folder.name.startswith(".")


def _raise(error: OSError) -> None:
    raise error
