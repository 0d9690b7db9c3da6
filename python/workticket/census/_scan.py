"""One walk over a module, which notes each name it uses and the guards that stand before it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from workticket.census._guards import METHODS, guarded_by
from workticket.census._names import (
    FUNCTIONS,
    ON_TRANSPORT,
    Names,
    Scope,
    last,
    spelled_out,
    text,
)
from workticket.census._registry import Patterns, Registry

Cover = frozenset[str]  # the sinks checked, and SEAM if work was admitted, on every path to here
_NOTHING: Cover = frozenset()
_PARSERS = {
    *("split", "rsplit", "partition", "rpartition", "startswith", "endswith", "replace"),
    *("strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "lower", "upper", "casefold"),
}
_REGEXES = {f"re.{f}" for f in ("compile", "match", "fullmatch", "search", "split", "sub")}
_NOTABLE = {*METHODS, *_PARSERS, *map(last, _REGEXES)}
_MAYBE_RUN = {
    *(ast.BoolOp, ast.IfExp, ast.Lambda),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
}


@dataclass(eq=False)
class Function:
    """A function, or the code at the top level of a module or class."""

    name: str
    line: int
    module: Module
    is_definition: bool = False  # it has a real body, unlike an abstract method
    is_helper: bool = False  # private or nested, so that its callers can all be seen
    guards: list[str] = field(default_factory=list)


class Use(NamedTuple):
    names: Names
    line: int
    function: Function
    cover: Cover


@dataclass(eq=False)
class Module:
    name: str
    path: str
    imported: set[str] = field(default_factory=set)
    aliases: dict[str, Names] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    parsing: list[tuple[Function, int, str]] = field(default_factory=list)


class Scanner:
    def __init__(self, registry: Registry, packages: set[str]) -> None:
        self._packages = packages  # the tree's own
        self._registry = registry
        self._custom = [entry for entry in registry.entries if entry.guards.listed]
        lists = [p for entry in registry.entries for p in (entry.calls, entry.guards)]
        sought = Patterns([name for p in (*lists, registry.identity.calls) for name in p.listed])
        self._is_sought = cache(lambda part: bool(sought.may_end_in(part)))
        self._is_wanted = cache(lambda part: _is_private(part) or self._is_sought(part))

    def scan(self, tree: ast.Module, module: Module, package: str) -> None:
        self._scope = top = Scope(package)
        self._function = Function(module.name, 1, module)
        self._nested: set[str] = set()
        module.functions.append(self._function)
        top.bind_all(tree.body)
        self._block(tree.body, _NOTHING)
        module.imported = top.imported
        module.aliases = {name: top.lookup(name) for name in top.bindings}
        top.release()

    def _block(self, body: Sequence[ast.stmt], cover: Cover) -> Cover | None:
        """Return the cover at the end of ``body``, or None if control never gets there."""
        leaves = False
        for node in body:
            after = self._statement(node, cover)
            leaves = leaves or after is None
            cover = cover if after is None else after
        return None if leaves else cover

    def _statement(self, node: ast.stmt, cover: Cover) -> Cover | None:
        if isinstance(node, ast.Expr):
            return self._expression(node.value, cover, discarded=True)
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            is_local = self._function.is_definition or self._scope.parent is None
            renames = isinstance(node.value, ast.Name | ast.Attribute)
            if is_local and renames and all(isinstance(each, ast.Name) for each in targets):
                # The uses of a plain alias are followed, so making it is not one.
                return self._expressions([getattr(node.value, "value", None)], cover)
            return self._expressions([node.value, *targets], cover)
        if isinstance(node, ast.If):
            return self._if(node, cover)
        if isinstance(node, ast.Try | ast.TryStar):
            tried = self._block(node.body, cover)
            rest = self._block(node.orelse, cover if tried is None else tried)
            ends = [self._block(handler.body, cover) for handler in node.handlers]
            after = _joined([None if tried is None else rest, *ends])
            final = self._block(node.finalbody, cover)
            return None if after is None or final is None else after | final
        if isinstance(node, ast.With | ast.AsyncWith):
            return self._with(node, cover)
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            cover = self._expression(node.test if isinstance(node, ast.While) else node.iter, cover)
            self._block(node.body, cover)
            self._block(node.orelse, cover)
            return cover
        if isinstance(node, ast.Match):
            cover = self._expression(node.subject, cover)
            for case in node.cases:
                self._block(case.body, self._expressions([case.guard], cover))
            return cover
        if isinstance(node, FUNCTIONS):
            self._define(node, Scope(self._scope.package, self._scope))
            return cover
        if isinstance(node, ast.ClassDef):
            self._class(node, cover)
            return cover
        after = self._expressions(ast.iter_child_nodes(node), cover)
        if isinstance(node, ast.Return | ast.Raise | ast.Continue | ast.Break):
            return None
        return cover if isinstance(node, ast.Assert) else after  # -O removes an assert

    def _if(self, node: ast.If, cover: Cover) -> Cover | None:
        ends = []
        while True:
            cover = self._expression(node.test, cover)
            ends.append(self._block(node.body, cover))
            if len(node.orelse) != 1 or not isinstance(node.orelse[0], ast.If):
                return _joined([*ends, self._block(node.orelse, cover)])
            node = node.orelse[0]

    def _with(self, node: ast.With | ast.AsyncWith, cover: Cover) -> Cover | None:
        managers = [item.context_expr for item in node.items]
        inside = self._expressions(managers, cover)
        after = self._block(node.body, inside)
        if any("contextlib.suppress()" in self._scope.names(each) for each in managers):
            return cover
        return None if after is None else after - (inside - cover)

    def _class(self, node: ast.ClassDef, cover: Cover) -> None:
        self._expressions([*node.decorator_list, *node.bases, *node.keywords], cover)
        outer = self._function, self._scope
        self._function = Function(f"{outer[0].name}.{node.name}", node.lineno, outer[0].module)
        self._function.module.functions.append(self._function)
        # Methods see each other's attributes of self, but not the names in the class body.
        attributes = Scope(self._scope.package, self._scope)
        self._scope = Scope(self._scope.package, self._scope)
        self._scope.bind_all(node.body)
        methods = [(m, Scope(attributes.package, attributes)) for m in node.body if _is_def(m)]
        for method, scope in methods:
            _bind_function(method, scope, attributes)
        self._block([each for each in node.body if not _is_def(each)], cover)
        for method, scope in methods:
            self._define(method, scope, is_bound=True)
        self._function, self._scope = outer

    def _define(self, node: Any, scope: Scope, *, is_bound: bool = False) -> None:
        outer = self._function, self._scope
        function = Function(f"{outer[0].name}.{node.name}", node.lineno, outer[0].module)
        function.module.functions.append(function)
        function.is_definition = not all(map(_is_placeholder, node.body))
        function.is_helper = outer[0].is_definition or _is_private(node.name)
        self._expressions([*node.args.defaults, *node.args.kw_defaults], _NOTHING)
        for decorator in node.decorator_list:
            self._expression(decorator, _NOTHING, decorates=True)
            names = self._scope.names(getattr(decorator, "func", decorator))
            guards = self._own_guards(names)
            if isinstance(decorator, ast.Call):
                guards += guarded_by(decorator, names, self._scope, decorates=True)
            function.guards += guards
            if not guards and names[0] not in ("staticmethod", "classmethod"):
                function.is_helper = False  # the decorator may have handed it to a framework
        if not is_bound:
            _bind_function(node, scope, None)
        self._function, self._scope = function, scope
        self._nested |= scope.functions
        self._block(node.body, frozenset(function.guards))
        self._function, self._scope = outer

    def _expressions(self, nodes: Iterable[ast.AST | None], cover: Cover) -> Cover:
        for node in nodes:
            if node is not None:
                cover = self._expression(node, cover)
        return cover

    def _expression(
        self, root: ast.AST, cover: Cover, *, discarded: bool = False, decorates: bool = False
    ) -> Cover:
        """Note the uses in one expression. Its own guards cover only what comes after it."""
        after = cover
        pending: list[Any] = [root]
        while pending:
            node = pending.pop()
            kind: type = type(node)
            if kind is ast.Name or kind is ast.Attribute:
                self._use(node, cover)
                if kind is ast.Attribute:
                    pending.append(node.value)
            elif kind is ast.Call:
                if not decorates:
                    after = after.union(self._call(node, discarded and node is root))
                pending += [keyword.value for keyword in node.keywords]
                pending += node.args
                if node.keywords and self._scope.has_transport(node):
                    self._use(node.func, cover, ON_TRANSPORT)
                elif attribute := spelled_out(node):
                    self._use(attribute, cover)
                else:
                    pending.append(node.func)
            elif kind in _MAYBE_RUN:
                parts = list(ast.iter_child_nodes(node))
                parts = [part for part in parts if not isinstance(part, ast.boolop)]
                first_runs = kind is ast.BoolOp or kind is ast.IfExp
                first = self._expression(parts.pop(0), cover) if first_runs else cover
                after |= first
                for part in parts:
                    self._expression(part, first)
            elif kind is ast.JoinedStr:
                pending += [part.value for part in node.values if type(part) is ast.FormattedValue]
            elif kind is not ast.Constant:
                if kind is ast.NamedExpr:
                    self._scope.bind(node.target, node.value)
                for name in _children(kind):
                    child = getattr(node, name)
                    if type(child) is list:
                        pending += [each for each in child if isinstance(each, ast.AST)]
                    elif isinstance(child, ast.AST):
                        pending.append(child)
        return after

    def _use(self, node: ast.expr, cover: Cover, prefix: str = "") -> None:
        if not isinstance(getattr(node, "ctx", None), ast.Load):
            return
        if isinstance(node, ast.Attribute) and not self._is_sought(node.attr):
            # Only another module's alias could still make it a sink.
            root = node.value
            while isinstance(root, ast.Attribute):
                root = root.value
            is_alias = isinstance(root, ast.Name) and self._scope.is_alias(root.id)
            if not is_alias or not self._is_in_tree(self._scope.names(root)):
                if _is_private(node.attr):  # It may be a way into a helper.
                    use = Use((f"?.{node.attr}",), node.lineno, self._function, cover)
                    self._function.module.uses.append(use)
                return
        is_named = isinstance(node, ast.Name) and (
            node.id in self._nested or self._is_wanted(node.id)
        )
        if isinstance(node, ast.Name) and not is_named and not self._scope.is_alias(node.id):
            return
        names = self._scope.names(node)
        if isinstance(node, ast.Name):
            # A variable that holds a call's result is not the function that was called.
            names = tuple([name for name in names if not name.endswith("()")])
            wanted = is_named or any(self._is_wanted(last(n)) for n in names)
            if not wanted and not self._is_in_tree(names):
                return
        names = tuple([prefix + name for name in names])
        self._function.module.uses.append(Use(names, node.lineno, self._function, cover))

    def _is_in_tree(self, names: Names) -> bool:
        return any("(" not in name and name.partition(".")[0] in self._packages for name in names)

    def _call(self, call: ast.Call, discarded: bool) -> list[str]:
        """Note any identity parsing in ``call``, and return what it guards."""
        method = call.func.attr if isinstance(call.func, ast.Attribute) else None
        if method and method not in _NOTABLE and not self._custom:
            return []
        callees = self._scope.names(call.func)
        if method in _PARSERS or not _REGEXES.isdisjoint(callees):
            self._note_parsing(call, callees)
        if discarded and method == "decide":
            return []  # it answers, and raises nothing
        guards = guarded_by(call, callees, self._scope, decorates=False) + self._own_guards(callees)
        self._function.guards += guards
        return guards

    def _own_guards(self, names: Names) -> list[str]:
        return [entry.needs for entry in self._custom if any(map(entry.guards.match, names))]

    def _note_parsing(self, call: ast.Call, callees: Names) -> None:
        identity = self._registry.identity
        if _REGEXES.isdisjoint(callees):
            subjects = [callee.rpartition(".")[0] for callee in callees]
        else:
            subjects = [name for arg in call.args for name in self._scope.names(arg)]
        found = next(filter(None, map(identity.names.match, subjects)), None)
        for literal in filter(None, (text(node) for arg in call.args for node in ast.walk(arg))):
            for prefix in identity.prefixes:
                if literal.lstrip("^").startswith(prefix):
                    found = found or repr(prefix)
        if found:
            what = f"{last(callees[-1])}() on {found}"
            self._function.module.parsing.append((self._function, call.lineno, what))


@cache
def _children(kind: type[ast.AST]) -> list[str]:
    """The fields worth visiting. Operators and contexts are many, and name nothing."""
    return [name for name in kind._fields if name not in ("ctx", "op", "ops", "annotation")]


def _bind_function(node: Any, scope: Scope, attributes: Scope | None) -> None:
    scope.bind_parameters(node.args)
    scope.bind_all(node.body, attributes)


def _joined(ends: list[Cover | None]) -> Cover | None:
    reached = [end for end in ends if end is not None]
    return frozenset.intersection(*reached) if reached else None


def _is_def(node: ast.stmt) -> bool:
    return isinstance(node, FUNCTIONS)


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")


def _is_placeholder(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    if isinstance(node, ast.Raise) and node.exc:
        return ast.unparse(node.exc).startswith("NotImplementedError")
    return isinstance(node, ast.Pass)
