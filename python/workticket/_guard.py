"""``Gate.guard``: wraps each sort of function in one of the same sort."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any

from workticket import _flight
from workticket._bind import first_step, is_coroutine_function
from workticket._errors import Refused
from workticket._native import Checkpoint, Gate, Guarded, Hold, current, excuse

if TYPE_CHECKING:
    from workticket._native import _Sink

LAZY = (types.CoroutineType, types.GeneratorType, types.AsyncGeneratorType)
"""What a plain function may return in place of doing its work."""

_Amounts = Mapping[str, int]


class Guard:
    """The decorator. ``name`` holds the name or the function that gives it, or is empty."""

    def __init__(
        self,
        gate: Gate,
        sink: _Sink,
        name: tuple[Any, ...],
        estimate: _Amounts | Callable[..., _Amounts] | None,
        usage: Callable[[Any], _Amounts | None] | None,
    ) -> None:
        self.gate, self.sink, self.usage = gate, sink, usage
        self._name_of = name[0] if name and callable(name[0]) else None
        self._name = () if self._name_of else name
        self._checkpoint = Checkpoint(gate, sink, *self._name)
        if not (estimate is None or callable(estimate) or isinstance(estimate, Mapping)):
            raise TypeError("estimate must be a dict of amounts, or a function that returns one")
        if not (usage is None or callable(usage)):
            raise TypeError("usage must be a function that reads amounts from a result")
        if any(map(is_coroutine_function, (self._name_of, estimate, usage))):
            raise TypeError("the functions for name, estimate and usage must be synchronous")
        if estimate is None and usage is not None:
            estimate = dict.fromkeys(gate.units, 0)
        self._estimate = estimate
        self._is_fixed = self._name_of is None and estimate is None

    def __call__(self, function: Any) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(self(function.__func__))
        if not callable(function):
            raise TypeError(f"guard takes a function, not {type(function).__name__}")
        wrapper = functools.wraps(function)(self._wrapper(function))
        is_plain = inspect.isfunction(function) and not _is_lazy(wrapper)
        if not (is_plain and self._is_fixed):
            return wrapper
        return functools.wraps(function)(Guarded(self._checkpoint, function, wrapper, self._follow))

    def _wrapper(self, function: Callable[..., Any]) -> Callable[..., Any]:
        begin, enter, follow = self._begin, self._checkpoint.enter, self._follow

        def plain(*args: Any, **kwargs: Any) -> Any:
            call = begin(args, kwargs)
            return call.follow(call.start(function, args, kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            call = begin(args, kwargs)
            return await call.wait(call.start(function, args, kwargs))

        async def fixed_coroutine(*args: Any, **kwargs: Any) -> Any:
            # As in `Guarded`, only a lazy result needs a `_Call`.
            hold = enter(ticket := current())
            try:
                result = await function(*args, **kwargs)
                return follow(result, ticket, hold) if type(result) in LAZY else result
            finally:
                del hold  # which charges it now, however long a traceback keeps this frame

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            call = begin(args, kwargs)
            return (yield from call.stream(call.start(function, args, kwargs)))

        def open_stream(*args: Any, **kwargs: Any) -> tuple[_Call, AsyncGenerator[Any, Any]]:
            call = begin(args, kwargs)
            return call, call.start(function, args, kwargs)

        if is_coroutine_function(function):
            return fixed_coroutine if self._is_fixed else coroutine
        if inspect.isgeneratorfunction(function):
            return generator
        if inspect.isasyncgenfunction(function):
            return _async_stream(open_stream)
        return plain

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        ticket, name, checkpoint, estimate = current(), self._name, self._checkpoint, self._estimate
        try:
            if self._name_of:
                name = (self._name_of(*args, **kwargs),)
                checkpoint = Checkpoint(self.gate, self.sink, *name)
            if callable(estimate):
                estimate = dict(estimate(*args, **kwargs))
        except Exception as error:
            excuse(self.gate, error)
            name, checkpoint, estimate = self._name, self._checkpoint, None
        if estimate is None:
            return _Call(self, checkpoint, ticket, checkpoint.enter(ticket))

        # Listed before the check, so that no stop falls between the two.
        work = _flight.begin(ticket, "call", " ".join((self.sink, *name)))
        try:
            hold = self.gate.hold(self.sink, estimate, *name)
        except BaseException:
            work.finish()
            raise
        return _MeteredCall(self, checkpoint, ticket, hold, estimate, work)

    def _follow(self, result: Any, ticket: object, hold: Hold | None) -> Any:
        return _Call(self, self._checkpoint, ticket, hold).follow(result)


class _Call:
    """One guarded call, from its first check to its end. It keeps the ticket that it began with."""

    __slots__ = ("_checkpoint", "_guard", "_hold", "_spared", "_ticket")

    def __init__(
        self, guard: Guard, checkpoint: Checkpoint, ticket: object, hold: Hold | None
    ) -> None:
        self._guard, self._checkpoint, self._ticket, self._hold = guard, checkpoint, ticket, hold
        self._spared = not checkpoint.passes(ticket)

    def check(self) -> None:
        self._spared = self._checkpoint.recheck(self._ticket, self._spared)

    def read(self, result: object) -> None:
        """Take note of a result or an item."""

    def end(self, *, completed: bool) -> None:
        hold, self._hold = self._hold, None
        if hold:
            hold.settle()

    def start(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BaseException:
            self.end(completed=False)
            raise

    def follow(self, result: Any) -> Any:
        """End the call with this result, unless that is work which has yet to run."""
        if isinstance(result, types.GeneratorType):
            return self.stream(result, is_late=True)
        if isinstance(result, types.AsyncGeneratorType):
            return _async_stream(lambda: (self, result), is_late=True)()
        if isinstance(result, types.CoroutineType):
            return self.wait(result, is_late=True)
        completed = False
        try:
            self.read(result)
            completed = True
        finally:
            self.end(completed=completed)
        return result

    # With `is_late`, time has passed since the call was checked.

    async def wait(self, inner: Any, *, is_late: bool = False) -> Any:
        try:
            if is_late:
                self._check_or_close(inner)
            result = await inner
        except BaseException:
            self.end(completed=False)
            raise
        return self.follow(result)

    def _check_or_close(self, inner: Any) -> None:
        try:
            self.check()
        except Refused:
            inner.close()
            raise

    def stream(
        self, inner: Generator[Any, Any, Any], *, is_late: bool = False
    ) -> Generator[Any, Any, Any]:
        step: Callable[[Any], Any] = inner.send
        value, completed = None, False
        try:
            if is_late:
                self.check()
            while True:
                try:
                    item = step(value)
                except StopIteration as done:
                    completed = True
                    return done.value
                self.read(item)
                self.check()
                try:
                    step, value = inner.send, (yield item)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    step, value = inner.throw, error
                else:
                    self.check()
        finally:
            try:
                inner.close()
            finally:
                self.end(completed=completed)


class _MeteredCall(_Call):
    """A call that holds an estimate, and settles what ``usage`` reads."""

    __slots__ = ("_estimate", "_used", "_work")

    def __init__(
        self,
        guard: Guard,
        checkpoint: Checkpoint,
        ticket: object,
        hold: Hold,
        estimate: _Amounts,
        work: _flight.Work,
    ) -> None:
        super().__init__(guard, checkpoint, ticket, hold)
        self._estimate, self._work = estimate, work
        self._used: dict[str, int] = {}

    def read(self, result: object) -> None:
        usage = self._guard.usage
        try:
            if usage and (amounts := usage(result)) is not None:
                self._used.update(amounts)
        except Exception as error:
            excuse(self._guard.gate, error)

    def end(self, *, completed: bool) -> None:
        hold, self._hold = self._hold, None
        if hold is None:
            return
        used, held = self._used, self._estimate
        if not completed:
            # More may have been spent than was reported, so a reading can only raise the charge.
            used = {u: n for u, n in used.items() if isinstance(n, int) and n > held.get(u, 0)}
        try:
            with hold:
                hold.settle(used)
        finally:
            self._work.finish()

    def __del__(self) -> None:
        # A stream or coroutine that was never started runs no `finally`.
        self._work.finish()


def _async_stream(
    open_stream: Callable[..., tuple[_Call, AsyncGenerator[Any, Any]]], *, is_late: bool = False
) -> Callable[..., AsyncGenerator[Any, Any]]:
    """``_Call.stream`` for async generators, which have no ``yield from`` to hand over with."""

    async def generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call, inner = open_stream(*args, **kwargs)
        completed = False
        try:
            if is_late:
                call.check()
            step = first_step(inner)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    completed = True
                    return
                call.read(item)
                call.check()
                try:
                    sent = yield item
                except GeneratorExit:
                    raise
                except BaseException as error:
                    step = inner.athrow(error)
                else:
                    call.check()
                    step = inner.asend(sent)
        finally:
            try:
                await inner.aclose()
            finally:
                call.end(completed=completed)

    return generator


def _is_lazy(function: Callable[..., Any]) -> bool:
    flags = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
    return bool(function.__code__.co_flags & flags)
