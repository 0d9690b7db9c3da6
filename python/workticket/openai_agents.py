"""Tickets for runs of the OpenAI Agents SDK.

A sub-agent's run inherits no hooks, so ``govern`` stands in for the SDK's default runner, which
every run goes through, and wraps ``get_all_tools``. Outside a ``govern`` block both only pass on.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import agents
from agents import Agent, AgentBase, RunConfig, RunHooks, Tool
from agents.models import get_default_model
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from workticket import _flight
from workticket._errors import Refused
from workticket._native import Hold, Ticket, context_variable, current

__all__ = ["govern"]

_Delegate = Callable[[Ticket, Agent[Any]], Ticket]
_Cost = Callable[[str, int, int], Mapping[str, int]]

_STOPS = {"ticket_revoked", "agent_stopped", "vessel_stopped"}
_BYTES_PER_TOKEN = 4
_USUAL_OUTPUT_TOKENS = 1024


def _by_name(parent: Ticket, agent: Agent[Any]) -> Ticket:
    return parent.delegate(agent.name, parent.kind or "")


def _tokens(_model: str, input_tokens: int, output_tokens: int) -> Mapping[str, int]:
    return {"tokens": input_tokens + output_tokens}


@contextlib.contextmanager
def govern(
    ticket: Ticket, *, delegate: _Delegate = _by_name, cost: _Cost = _tokens
) -> Iterator[None]:
    """Put every run that starts in this block under ``ticket``, and leave the ticket open.

    ``delegate(parent, agent)`` makes the ticket of a handoff or a sub-agent; by default the agent's
    name is its principal. ``cost(model, input_tokens, output_tokens)`` gives a call's amounts.
    """
    if not isinstance(ticket, Ticket):
        raise TypeError(f"govern takes a Ticket, not {type(ticket).__name__}")
    _install()
    with ticket.use(), _within(_Scope(ticket, delegate, cost)):
        yield


@dataclass(frozen=True)
class _Scope:
    ticket: Ticket
    delegate: _Delegate
    cost: _Cost
    run: _Run | None = None


_SCOPE: ContextVar[_Scope | None] = ContextVar("workticket.openai_agents", default=None)
_INSTALLING = threading.Lock()


@contextlib.contextmanager
def _within(scope: _Scope) -> Iterator[None]:
    token = _SCOPE.set(scope)
    try:
        yield
    finally:
        _SCOPE.reset(token)


def _install() -> None:
    with _INSTALLING:
        _wrap_get_all_tools()
        if not isinstance(runner := get_default_agent_runner(), _Runner):
            set_default_agent_runner(_Runner(runner))


@functools.cache
def _wrap_get_all_tools() -> None:
    inner = AgentBase.get_all_tools

    @functools.wraps(inner)
    async def get_all_tools(self: Any, run_context: Any) -> list[Tool]:
        run = (scope := _SCOPE.get()) and scope.run
        if not run:
            return await inner(self, run_context)
        run.begin_turn(self)
        return run.offer(await inner(self, run_context))

    AgentBase.get_all_tools = get_all_tools  # type: ignore[method-assign]


class _Runner(AgentRunner):
    """``run_sync`` is inherited, and calls ``run``."""

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        if not (run := _Run.start(starting_agent, options)):
            return await self._inner.run(starting_agent, input, **options)
        with contextlib.closing(run), run.ending_in_refusal(), run.use():
            async with asyncio.timeout(None) as interrupt:
                run.cancel = lambda: interrupt.reschedule(0)
                try:
                    return await self._inner.run(starting_agent, input, **options)
                finally:
                    run.cancel = None

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        if not (run := _Run.start(starting_agent, options)):
            return self._inner.run_streamed(starting_agent, input, **options)
        with contextlib.ExitStack() as unless_started, run.use():
            unless_started.callback(run.close)
            result: Any = self._inner.run_streamed(starting_agent, input, **options)
            unless_started.pop_all()
        run.cancel, inner_events = result.cancel, result.stream_events
        result.run_loop_task.add_done_callback(lambda _: run.close())

        async def stream_events() -> AsyncIterator[Any]:
            with run.ending_in_refusal():
                async with contextlib.aclosing(inner_events()) as events:
                    async for event in events:
                        yield event

        result.stream_events = stream_events
        return result


class _Run(RunHooks[Any]):
    """One run: its agent's ticket, and the hooks that consult it before the caller's own."""

    def __init__(self, scope: _Scope, agent: Agent[Any], options: dict[str, Any]) -> None:
        config = options.get("run_config") or {}
        self._config = config if isinstance(config, RunConfig) else RunConfig(**config)
        self._hooks: RunHooks[Any] = options.get("hooks") or RunHooks()
        self._scope, self._agent_name = scope, agent.name
        self._ticket = current() or scope.ticket
        self._loop = asyncio.get_running_loop()
        self._cleanup = contextlib.ExitStack()
        self._tools: list[Tool] | None = None
        self._withheld: dict[str, str] = {}
        self._hold: Hold | None = None
        self._refusal: Refused | None = None
        self.cancel: Callable[[], object] | None = None

    @classmethod
    def start(cls, agent: Agent[Any], options: dict[str, Any]) -> _Run | None:
        """A run that has taken the place of the hooks in ``options``, if it is to be governed."""
        scope = _SCOPE.get()
        if not scope or isinstance(options.get("hooks"), cls):
            return None
        run = options["hooks"] = cls(scope, agent, options)
        with contextlib.ExitStack() as unless_started, run._halting():
            unless_started.callback(run.close)
            if scope.run:
                run._delegate_to(agent)
            else:
                run._watch()
            _check_hosted(run._ticket, _reachable_tools(agent))
            unless_started.pop_all()
        return run

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        with self._ticket.use(), _within(replace(self._scope, run=self)):
            yield

    def close(self) -> None:
        self.cancel = None
        self._charge_as_held()
        self._cleanup.close()

    def begin_turn(self, agent: Agent[Any]) -> None:
        """Runs in the task of the turn, so all that follows in it has the agent's ticket."""
        if agent.name != self._agent_name:  # a run resumed after a handoff
            with self._halting():
                self._delegate_to(agent)
        context_variable().set(self._ticket)

    def offer(self, tools: list[Tool]) -> list[Tool]:
        with self._halting():
            _check_hosted(self._ticket, tools)
        names = {tool.name: _policy_name(tool) for tool in tools}
        self._withheld = {
            shown: name
            for shown, name in names.items()
            if not self._ticket.would_allow("tool", name)
        }
        self._tools = [tool for tool in tools if tool.name not in self._withheld]
        return self._tools

    @contextlib.contextmanager
    def ending_in_refusal(self) -> Iterator[None]:
        """Raises the refusal that halted the run, however the SDK has wrapped or swallowed it."""
        try:
            yield
        except Exception:
            if not self._refusal:
                raise
        if self._refusal:
            raise self._refusal

    async def on_llm_start(self, context: Any, agent: Any, prompt: Any, items: Any) -> None:
        await self._hooks.on_llm_start(context, agent, prompt, items)
        self._charge_as_held()
        schemas = [getattr(tool, "params_json_schema", "") for tool in self._tools or ()]
        sent = len(repr([prompt, items, schemas]).encode()) // _BYTES_PER_TOKEN
        most = agent.model_settings.resolve(self._config.model_settings).max_tokens
        model = self._model_name(agent)
        amounts = self._amounts(model, sent, most or _USUAL_OUTPUT_TOKENS)
        with self._halting():
            self._hold = await self._turns_ticket().hold_when_free("model", amounts, model)

    async def on_llm_end(self, context: Any, agent: Any, response: agents.ModelResponse) -> None:
        usage = response.usage
        if self._hold and usage.total_tokens:
            model = self._model_name(agent)
            self._hold.settle(self._amounts(model, usage.input_tokens, usage.output_tokens))
            self._hold = None
        self._charge_as_held()
        await self._hooks.on_llm_end(context, agent, response)
        # The SDK would say only that a withheld tool does not exist, and nothing would be recorded.
        ends_run = self._config.tool_not_found_behavior == "raise_error"
        with self._halting():
            self._require_live()
            for item in response.output:
                if name := self._withheld.get(getattr(item, "name", "")):
                    (self._ticket.check if ends_run else self._ticket.allows)("tool", name)

    async def on_tool_start(self, context: Any, agent: Any, tool: Tool) -> None:
        await self._hooks.on_tool_start(context, agent, tool)
        with self._halting():
            ticket = self._turns_ticket()
            if isinstance(tool, agents.ShellTool | agents.LocalShellTool):
                ticket.check("spawn")
            ticket.hold("tool", dict.fromkeys(ticket.spent, 0), _policy_name(tool)).settle()

    async def on_tool_end(self, context: Any, agent: Any, tool: Tool, result: object) -> None:
        with self._halting():
            self._require_live()  # or the stop, as a tool's error, would go into the history
        await self._hooks.on_tool_end(context, agent, tool, result)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        with self._halting():
            self._delegate_to(to_agent)
        await self._hooks.on_handoff(context, from_agent, to_agent)

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        await self._hooks.on_agent_start(context, agent)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        await self._hooks.on_agent_end(context, agent, output)

    def _delegate_to(self, agent: Agent[Any]) -> None:
        self._ticket = self._scope.delegate(self._ticket, agent)
        self._agent_name, self._tools = agent.name, None
        self._cleanup.callback(self._ticket.close)
        self._watch()

    def _watch(self) -> None:
        self._cleanup.callback(_flight.begin(self._ticket, "task", self._agent_name).finish)
        # Weakly, because one ticket may outlive thousands of runs.
        weak = weakref.ref(self)

        def ended(_code: str) -> None:
            if run := weak():
                run._soon(run._on_ticket_end)

        self._ticket.on_end(ended)

    def _soon(self, callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, and the run with it
            self._loop.call_soon_threadsafe(callback)

    def _on_ticket_end(self) -> None:
        if self.cancel:
            with contextlib.suppress(Refused), self._halting():
                self._require_live()

    def _require_live(self) -> None:
        if not self._ticket.live:
            self._ticket.check("model")  # the gate knows the code, and whether this is shadowed

    @contextlib.contextmanager
    def _halting(self) -> Iterator[None]:
        if self._refusal:
            raise self._refusal
        try:
            yield
        except Refused as refusal:
            self._halt(refusal)
            raise

    def _halt(self, refusal: Refused) -> None:
        """Any refusal ends this run. A stop also ends the runs above it."""
        if not self._refusal:
            self._refusal = refusal
            # A sub-agent that a synchronous tool runs is on another thread.
            self._soon(lambda: self.cancel and self.cancel())
        if self._scope.run and refusal.code in _STOPS:
            self._scope.run._halt(refusal)

    def _turns_ticket(self) -> Ticket:
        if self._tools is None or current() is not self._ticket:
            raise agents.UserError(
                f"the tools of {self._agent_name!r} cannot be governed; "
                "an override of get_all_tools must await super().get_all_tools"
            )
        return self._ticket

    def _model_name(self, agent: Agent[Any]) -> str:
        model = self._config.model or agent.model or get_default_model()
        return (
            model if isinstance(model, str) else str(getattr(model, "model", type(model).__name__))
        )

    def _amounts(self, model: str, input_tokens: int, output_tokens: int) -> Mapping[str, int]:
        if self._scope.cost is _tokens and "tokens" not in self._ticket.spent:
            return {}
        return self._scope.cost(model, input_tokens, output_tokens)

    def _charge_as_held(self) -> None:
        hold, self._hold = self._hold, None
        if hold:
            hold.settle()


def _policy_name(tool: Tool) -> str:
    """An MCP tool keeps its server's name for it, even if the model is shown another."""
    binding = tool._mcp_tool_binding if isinstance(tool, agents.FunctionTool) else None
    return binding[1] if binding else tool.name


def _check_hosted(ticket: Ticket, tools: list[Tool]) -> None:
    """The provider runs a hosted tool, so its calls reach no sink here."""
    local = (
        agents.FunctionTool,
        agents.CustomTool,
        agents.ComputerTool,
        agents.ApplyPatchTool,
        agents.LocalShellTool,
    )
    for tool in tools:
        if isinstance(tool, local) or (isinstance(tool, agents.ShellTool) and tool.executor):
            continue
        ticket._check_named("tool", tool.name)
        if isinstance(tool, agents.HostedMCPTool):
            allowed: Any = tool.tool_config.get("allowed_tools") or []
            for name in allowed.get("tool_names", []) if isinstance(allowed, dict) else allowed:
                ticket.check("tool", name)


def _reachable_tools(start: Agent[Any]) -> list[Tool]:
    """The tools of every agent that can be seen before the run. The rest are checked as it goes."""
    found, seen = [start], {id(start)}
    for agent in found:
        others = [getattr(tool, "_agent_instance", None) for tool in agent.tools]
        for handoff in agent.handoffs:
            reference = getattr(handoff, "_agent_ref", None)
            others.append(reference() if reference else handoff)
        for other in others:
            if isinstance(other, Agent) and id(other) not in seen:
                seen.add(id(other))
                found.append(other)
    return [tool for agent in found for tool in agent.tools]
