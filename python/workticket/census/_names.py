"""What an expression may be called, once imports and assignments are followed.

A name is dotted text. A call adds ``()``, an index adds nothing, and ``?`` is anything else.
Bindings ignore the order of statements, so an expression can have several names.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import islice

Names = tuple[str, ...]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

# Put before the names of an HTTP client that was built on one of workticket's transports.
ON_TRANSPORT = "<transport>."
MAX_NAMES = 32
_BLOCKS = {
    *(ast.If, ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith),
    *(ast.Try, ast.TryStar, ast.ExceptHandler, ast.Match, ast.match_case),
}
_RENAMES = (ast.Name, ast.Attribute, ast.Subscript, ast.BoolOp, ast.IfExp)
_SKIPPED = {ast.Expr, ast.Return, ast.AugAssign}
_IMPORTERS = {"__import__", "importlib.import_module"}


class Scope:
    """The bindings of one module, class or function."""

    def __init__(self, package: str, parent: Scope | None = None) -> None:
        self.package = package
        self.parent = parent
        self.imported: set[str] = parent.imported if parent else set()  # top-level packages
        self.bindings: dict[str, list[str | tuple[ast.expr, Scope]]] = {}
        self._aliases: set[str] = set()
        self.functions: set[str] = set()
        self._resolved: dict[str, Names] = {}
        self._family: list[Scope] = parent._family if parent else []
        self._family.append(self)

    def release(self) -> None:
        """Break the cycles in this module's scopes, which would keep its syntax tree alive."""
        while self._family:
            self._family.pop().bindings.clear()

    def bind_all(self, body: Sequence[ast.stmt], attributes: Scope | None = None) -> None:
        """Record what ``body`` binds. Attributes of ``self`` go to the scope of their class."""
        for node in _statements(body):
            if isinstance(node, FUNCTIONS):
                self.functions.add(node.name)
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self._import(alias.asname or top, alias.name if alias.asname else top)
            elif isinstance(node, ast.ImportFrom):
                parts = self.package.split(".")
                base = parts[: len(parts) + 1 - node.level] if node.level else []
                for alias in node.names:
                    origin = ".".join(filter(None, [*base, node.module, alias.name]))
                    self._import(alias.asname or alias.name, origin)
            elif isinstance(node, ast.Assign):
                for target in node.targets:
                    self.bind(target, node.value, attributes)
            elif isinstance(node, ast.AnnAssign):
                for value in filter(None, [node.value, *_instances(node.annotation)]):
                    self.bind(node.target, value, attributes)
            elif isinstance(node, ast.With | ast.AsyncWith):
                for item in node.items:
                    if item.optional_vars:
                        self.bind(item.optional_vars, item.context_expr, attributes)

    def bind_parameters(self, args: ast.arguments) -> None:
        for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs):
            self.bindings[arg.arg] = [(each, self) for each in _instances(arg.annotation)]

    def bind(self, target: ast.expr, value: ast.expr, attributes: Scope | None = None) -> None:
        if isinstance(target, ast.Name):
            self.bindings.setdefault(target.id, []).append((value, self))
            callee = value.func if isinstance(value, ast.Call) else None
            spelling = getattr(callee, "id", None) or getattr(callee, "attr", None)
            if isinstance(value, _RENAMES) or spelling in (
                "getattr",
                "__import__",
                "import_module",
            ):
                self._aliases.add(target.id)
        elif isinstance(target, ast.Subscript):
            self.bind(target.value, value, attributes)
        elif isinstance(target, ast.Attribute) and attributes and _is_self(target.value):
            attributes.bindings.setdefault(f"self.{target.attr}", []).append((value, self))

    def names(self, node: ast.expr) -> Names:
        if isinstance(node, ast.Name):
            return self.lookup(node.id)
        if isinstance(node, ast.Attribute):
            if _is_self(node.value):
                return self.lookup(f"self.{node.attr}")
            return tuple([f"{name}.{node.attr}" for name in self.names(node.value)])
        if isinstance(node, ast.Call):
            return self._results(node)
        if isinstance(node, ast.Await | ast.Subscript | ast.NamedExpr):
            return self.names(node.value)
        if isinstance(node, ast.BoolOp):
            return _distinct([name for value in node.values for name in self.names(value)])
        if isinstance(node, ast.IfExp):
            return _distinct([*self.names(node.body), *self.names(node.orelse)])
        return ("?",)

    def lookup(self, name: str) -> Names:
        scope = self
        while name not in scope.bindings:
            if scope.parent is None:
                stars = scope.bindings.get("*", ())
                return (name, *(star[:-1] + name for star in stars if isinstance(star, str)))
            scope = scope.parent
        if name not in scope._resolved:
            scope._resolved[name] = (name,)  # ends `a = a.b`
            found: list[str] = []
            for each in scope.bindings[name]:
                found += [each] if isinstance(each, str) else [name, *each[1].names(each[0])]
            scope._resolved[name] = _distinct(found or [name])
        return scope._resolved[name]

    def is_alias(self, name: str) -> bool:
        """Whether ``name`` may stand for another name, and not just hold a computed value."""
        scope = self
        while name not in scope.bindings:
            if scope.parent is None:
                return "*" in scope.bindings
            scope = scope.parent
        return name in scope._aliases

    def has_transport(self, call: ast.Call) -> bool:
        return any(
            name.startswith("workticket.")
            for keyword in call.keywords
            if keyword.arg == "transport"
            for name in self.names(keyword.value)
        )

    def _results(self, call: ast.Call) -> Names:
        if attribute := spelled_out(call):
            return self.names(attribute)
        callees = self.names(call.func)
        if call.args and not _IMPORTERS.isdisjoint(callees) and (module := text(call.args[0])):
            return (module,)
        prefix = ON_TRANSPORT if self.has_transport(call) else ""
        return tuple([f"{prefix}{name}()" for name in callees])

    def _import(self, name: str, origin: str) -> None:
        self.imported.add(origin.partition(".")[0])
        self.bindings.setdefault(name, []).append(origin)
        self._aliases.add(name)


def _statements(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The statements of one scope that may bind a name, at any depth."""
    pending = list(reversed(body))
    while pending:
        node = pending.pop()
        if type(node) not in _SKIPPED:
            yield node
        if type(node) in _BLOCKS:
            for block in ("finalbody", "orelse", "handlers", "cases", "body"):
                pending += reversed(getattr(node, block, ()))


def text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def spelled_out(call: ast.Call) -> ast.Attribute | None:
    """Turn ``getattr(a, "b")`` into ``a.b``."""
    is_getattr = isinstance(call.func, ast.Name) and call.func.id == "getattr"
    if is_getattr and len(call.args) > 1 and (name := text(call.args[1])):
        return ast.copy_location(ast.Attribute(call.args[0], name, ast.Load()), call)
    return None


def last(name: str) -> str:
    return name.rpartition(".")[2]


def _instances(annotation: ast.expr | None) -> list[ast.expr]:
    """``A | list[B]`` gives the expressions ``A()`` and ``B()``."""
    if isinstance(annotation, ast.Name | ast.Attribute):
        return [ast.Call(annotation, [], [])]
    if isinstance(annotation, ast.BinOp):
        return _instances(annotation.left) + _instances(annotation.right)
    if isinstance(annotation, ast.Subscript):
        return _instances(annotation.slice)
    if isinstance(annotation, ast.Tuple):
        return [each for element in annotation.elts for each in _instances(element)]
    return []


def _is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def _distinct(names: list[str]) -> Names:
    return tuple(islice(dict.fromkeys(name for name in names if name != "?"), MAX_NAMES)) or ("?",)
