import asyncio
import gc
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

import workticket as wt


def test_it_carries_the_ticket_to_a_thread_and_leaves_none_behind(gate):
    ticket = gate.admit("kim", "turn")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(ticket.bind(wt.current)).result() is ticket
        assert pool.submit(wt.current).result() is None


def test_a_generator_has_it_at_each_step_and_its_consumer_never(gate):
    ticket, seen = gate.admit("kim", "turn"), []

    @ticket.bind
    def steps():
        try:
            seen.append((yield wt.current()))
            with gate.admit("tom", "turn") as child:
                yield child
                yield wt.current()
            yield wt.current()
            yield
        finally:
            seen.append(wt.current())

    assert inspect.isgeneratorfunction(steps)
    running = steps()
    assert next(running) is ticket
    child = running.send("sent")
    assert wt.current() is None
    with ThreadPoolExecutor(1) as pool:
        assert [pool.submit(next, running).result() for _ in range(2)] == [child, ticket]
        assert pool.submit(wt.current).result() is None
    running.close()
    assert seen == ["sent", ticket]


async def test_a_coroutine_has_it_across_awaits_and_cancellation(gate):
    ticket, seen = gate.admit("kim", "turn"), []

    async def work(pause):
        try:
            await asyncio.sleep(pause)
        finally:
            seen.append(wt.current())
        return "done"

    assert inspect.iscoroutinefunction(ticket.bind(work))
    assert await ticket.bind(work)(0) == await ticket.bind(lambda: work(0))() == "done"
    task = asyncio.create_task(ticket.bind(work)(100))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert seen == [ticket] * 3
    assert wt.current() is None


async def test_an_async_generator_has_it_at_each_step(gate):
    ticket, seen = gate.admit("kim", "turn"), []

    @ticket.bind
    async def stream():
        try:
            yield wt.current()
        except KeyError:
            await asyncio.sleep(0)
            yield wt.current()
        finally:
            seen.append(wt.current())

    assert inspect.isasyncgenfunction(stream)
    assert [(item, wt.current()) async for item in stream()] == [(ticket, None)]
    running = stream()
    await anext(running)
    assert await running.athrow(KeyError()) is ticket
    await running.aclose()
    assert seen == [ticket] * 2


@pytest.mark.parametrize("is_kept", [True, False])
def test_an_abandoned_async_generator_cleans_up_once_and_under_it(gate, is_kept):
    ticket, seen, kept = gate.admit("kim", "turn"), [], []

    @ticket.bind
    async def stream():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            seen.append(wt.current())

    async def abandon():
        asyncio.get_running_loop().set_exception_handler(lambda _, error: seen.append(error))
        for _ in range(8):
            kept.append(stream())
            await anext(kept[-1])
        if not is_kept:
            cycle = kept.copy()
            cycle.append(cycle)
            del cycle, kept[:]
            gc.collect()
            while len(seen) < 8:
                await asyncio.sleep(0)

    asyncio.run(abandon())
    assert seen == [ticket] * 8
