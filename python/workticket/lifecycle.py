"""Start services in dependency order, and stop them in reverse.

A ``Lifecycle`` is a composition root. It hands each service what it declared, as arguments, and
offers no way to look one up. Use it from one thread.
"""

from __future__ import annotations

import graphlib
import heapq
import inspect
import itertools
from collections.abc import Callable, Container, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeAlias, TypeVar

__all__ = ["Key", "Lifecycle", "WiringError"]

T = TypeVar("T")


class WiringError(ValueError):
    """The registrations hold a cycle, a requirement that nothing provides, or a key twice."""


class Key(Generic[T]):
    """Names a service of type ``T``, where the class alone would not tell it from another."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"Key({self.name!r})"


_AnyKey: TypeAlias = Key[Any] | type[Any]


@dataclass(frozen=True, eq=False)
class _Service:
    provides: _AnyKey
    requires: tuple[_AnyKey, ...]
    start: Callable[..., Any]
    stop: Callable[[Any], Any] | None
    number: int = field(default_factory=itertools.count().__next__)  # in order of registration


class Lifecycle:
    """A set of services. ``with`` and ``async with`` start it and stop it."""

    def __init__(self) -> None:
        self._services: dict[_AnyKey, _Service] = {}
        self._idle: set[_Service] = set()  # those of them that are not running
        self._consumers: dict[_AnyKey, list[_Service]] = {}  # by each key that they wait for
        self._missing: dict[_Service, int] = {}  # how many of each consumer's keys are not running
        self._running: dict[_AnyKey, tuple[_Service, Any]] = {}  # in the order of starting
        self._started = False
        self._changing = False

    def add(
        self,
        provides: Key[T] | type[T],
        start: Callable[..., Coroutine[Any, Any, T] | T],
        *,
        requires: Iterable[_AnyKey] = (),
        stop: Callable[[T], object] | None = None,
    ) -> None:
        """Register a service, to be started by the next ``start`` or ``astart``.

        ``start`` gets the services in ``requires``, in that order, and returns this one, which
        ``stop`` gets later. Either may be a coroutine function.
        """
        service = _checked(provides, requires, start, stop)
        if provides in self._services:
            raise WiringError(f"{_name(provides)} is provided twice; give each its own Key")
        self._services[provides] = service
        self._idle.add(service)

    def provide(self, provides: Key[T] | type[T], value: T) -> None:
        """Register a value that exists already. Once started, its consumers get it at once."""
        self.add(provides, lambda: value)
        if not self._started:
            return
        try:
            _run_now(self._bring_up([self._services[provides]], can_wait=False))
        except BaseException:
            self._idle.discard(self._services.pop(provides))
            raise

    def when(
        self,
        requires: Iterable[_AnyKey],
        push: Callable[..., T],
        *,
        undo: Callable[[T], object] | None = None,
    ) -> None:
        """Call ``push`` with the services in ``requires`` as soon as all of them are running.

        That may be now, much later or never. ``undo`` gets what ``push`` returned, before any of
        those services stops. Both are synchronous.
        """
        consumer = _checked(Key(getattr(push, "__qualname__", "push")), requires, push, undo)
        if not consumer.requires:
            raise WiringError("when() needs at least one key to wait for")
        if inspect.iscoroutinefunction(push) or inspect.iscoroutinefunction(undo):
            raise TypeError("when() takes synchronous functions; register async work with add()")
        if all(key in self._running for key in consumer.requires):
            _run_now(self._start_one(consumer, can_wait=False))
        self._missing[consumer] = sum(key not in self._running for key in consumer.requires)
        for key in consumer.requires:
            self._consumers.setdefault(key, []).append(consumer)

    def start(self) -> None:
        """Start every service that is not yet running. All of those must be synchronous.

        If one fails, what this call started is stopped again, and the error is raised.
        """
        _run_now(self._start(can_wait=False))

    async def astart(self) -> None:
        """Like ``start``, for any mix of synchronous and asynchronous services."""
        await self._start(can_wait=True)

    def stop(self) -> None:
        """Stop everything, last started first. Errors are raised as a group, at the end."""
        _run_now(self._stop(can_wait=False))

    async def astop(self) -> None:
        """Like ``stop``, for any mix of synchronous and asynchronous services."""
        await self._stop(can_wait=True)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await self.astart()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.astop()

    async def _start(self, *, can_wait: bool) -> None:
        with self._exclusively():
            new = _in_order(self._idle, self._running)
            if not can_wait:
                for service in new:
                    # An async stop could not be unwound from here.
                    _require_sync(service, service.start, service.stop)
            was_started, self._started = self._started, True
            try:
                await self._bring_up(new, can_wait=can_wait)
            except BaseException:
                self._started = was_started
                raise

    async def _stop(self, *, can_wait: bool) -> None:
        with self._exclusively():
            if not can_wait:
                for service, _ in self._running.values():
                    _require_sync(service, service.stop)
            self._started = False
            if errors := await self._unwind(keep=0, can_wait=can_wait):
                raise ExceptionGroup("some services failed to stop", errors)

    async def _bring_up(self, services: Sequence[_Service], *, can_wait: bool) -> None:
        before = len(self._running)
        try:
            for service in services:
                await self._start_one(service, can_wait=can_wait)
                for consumer in self._consumers.get(service.provides, ()):
                    if not self._missing[consumer] and consumer.provides not in self._running:
                        await self._start_one(consumer, can_wait=False)
        except BaseException as error:
            for other in await self._unwind(keep=before, can_wait=can_wait):
                error.add_note(f"then {other!r} {other.__notes__[-1]}")
            raise

    async def _start_one(self, service: _Service, *, can_wait: bool) -> None:
        try:
            value = service.start(*(self._running[key][1] for key in service.requires))
            value = await _result(service, value, can_wait=can_wait)
        except Exception as error:
            error.add_note(f"while starting {_name(service.provides)}")
            raise
        self._running[service.provides] = (service, value)
        self._idle.discard(service)
        self._count_missing(service, -1)

    async def _unwind(self, *, keep: int, can_wait: bool) -> list[Exception]:
        errors: list[Exception] = []
        interruption: BaseException | None = None
        while len(self._running) > keep:
            _, (service, value) = self._running.popitem()
            if service.provides in self._services:
                self._idle.add(service)
            self._count_missing(service, 1)
            if service.stop is None:
                continue
            try:
                await _result(service, service.stop(value), can_wait=can_wait)
            except Exception as error:
                error.add_note(f"while stopping {_name(service.provides)}")
                errors.append(error)
            except BaseException as error:
                # Cancellation cuts one stop short. The services below it still get theirs.
                interruption = error
        if interruption is not None:
            for other in errors:
                interruption.add_note(f"also {other!r} {other.__notes__[-1]}")
            raise interruption
        return errors

    def _count_missing(self, service: _Service, change: int) -> None:
        for consumer in self._consumers.get(service.provides, ()):
            self._missing[consumer] += change

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        if self._changing:
            raise RuntimeError("this lifecycle is already starting or stopping")
        self._changing = True
        try:
            yield
        finally:
            self._changing = False


def _checked(
    provides: _AnyKey,
    requires: Iterable[_AnyKey],
    start: Callable[..., Any],
    stop: Callable[[Any], Any] | None,
) -> _Service:
    service = _Service(provides, tuple(requires), start, stop)
    for key in (provides, *service.requires):
        if not isinstance(key, Key | type):
            raise TypeError(f"a service is named by a class or a Key, not {key!r}")
    if not callable(start) or not (stop is None or callable(stop)):
        raise TypeError(f"{_name(provides)} needs functions; register a value with provide()")
    return service


def _in_order(services: Iterable[_Service], running: Container[_AnyKey]) -> list[_Service]:
    """Sort by dependency, and by order of registration wherever that leaves a choice."""
    listed = sorted(services, key=lambda service: service.number)
    position = {service.provides: index for index, service in enumerate(listed)}
    graph: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for index, service in enumerate(listed):
        awaited = [key for key in service.requires if key not in running]
        for key in awaited:
            if key not in position:
                raise WiringError(
                    f"{_name(service.provides)} requires {_name(key)}, which nothing provides; "
                    "add it, or wait for it with when()"
                )
        graph.add(index, *(position[key] for key in awaited))
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        cycle = " requires ".join(_name(listed[i].provides) for i in reversed(error.args[1]))
        raise WiringError(f"cycle: {cycle}; break it with when()") from None

    ordered: list[_Service] = []
    ready: list[int] = []
    while graph.is_active():
        for index in graph.get_ready():
            heapq.heappush(ready, index)
        first = heapq.heappop(ready)
        ordered.append(listed[first])
        graph.done(first)
    return ordered


async def _result(service: _Service, returned: Any, *, can_wait: bool) -> Any:
    # Only coroutines are awaited: a task or a future may be the service itself.
    if not inspect.iscoroutine(returned):
        return returned
    if can_wait:
        return await returned
    returned.close()
    raise _needs_a_loop(service)


def _require_sync(service: _Service, *functions: object) -> None:
    if any(map(inspect.iscoroutinefunction, functions)):
        raise _needs_a_loop(service)


def _needs_a_loop(service: _Service) -> TypeError:
    return TypeError(f"{_name(service.provides)} is asynchronous; use astart() and astop()")


def _run_now(steps: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine that never suspends, so that both kinds of caller share one algorithm."""
    for _ in steps.__await__():
        raise AssertionError("a synchronous step suspended")


def _name(key: _AnyKey) -> str:
    return key.name if isinstance(key, Key) else key.__qualname__
