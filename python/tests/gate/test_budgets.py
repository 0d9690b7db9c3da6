import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import workticket as wt

from .conftest import refusal


def tokens(amount):
    return {"tokens": amount}


def together(count, call):
    """What each of `count` threads got, or the error that it was given."""
    barrier = threading.Barrier(count)

    def one(place):
        barrier.wait()
        try:
            return call(place)
        except (wt.Refused, ValueError) as error:
            return error

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(one, range(count)))


@pytest.mark.parametrize("children", [1, 8])
def test_of_fifty_parallel_calls_just_those_that_fit_start(gate, children):
    root = gate.admit("kim", "turn", cap=tokens(1000))
    tickets = [root.delegate("kim", "turn") for _ in range(children)]
    results = together(50, lambda place: tickets[place % children].hold("model", tokens(100)))
    refused = [result for result in results if isinstance(result, wt.Refused)]
    assert [(error.code, error.final) for error in refused] == [("budget_held", False)] * 40


def test_a_hold_is_settled_once(gate):
    ticket = gate.admit("tom", "turn")
    hold = ticket.hold("model", tokens(100))
    results = together(2, lambda _: hold.settle(tokens(80)))
    [loser] = filter(None, results)
    assert "already settled" in str(loser)
    assert gate.balance("crew").spent["tokens"] == ticket.spent["tokens"] == 80


async def test_a_cancelled_or_dropped_hold_is_charged_and_a_released_one_is_not(gate):
    ticket = gate.admit("tom", "turn")

    async def call():
        with ticket.hold("model", tokens(500)):
            await asyncio.sleep(100)

    task = asyncio.create_task(call())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    ticket.hold("model", tokens(30))
    with ticket.hold("model", tokens(200)) as hold:
        hold.release()
    balance = gate.balance("crew")
    assert [of["tokens"] for of in (balance.spent, balance.held, balance.left)] == [530, 0, 470]
    assert balance.left["calls"] is None


def test_a_bad_settlement_leaves_the_hold_open(gate):
    ticket = gate.admit("tom", "turn")
    with pytest.raises(ValueError, match='add "tokens"'):
        ticket.hold("model", {})
    hold = ticket.hold("model", tokens(100))
    for amounts, error in [
        ({"token": 1}, ValueError),
        (tokens(-1), OverflowError),
        (None, TypeError),
    ]:
        with pytest.raises(error):
            hold.settle(amounts)
    hold.settle(tokens(7))
    assert ticket.spent["tokens"] == 7


def test_the_window_turns_and_a_top_up_overrides(gate):
    gate.admit("tom", "turn").hold("model", tokens(1000)).settle()
    assert gate.decide("tom", "turn").code == "budget_exhausted"
    gate.top_up("crew", tokens(5))
    assert gate.balance("crew").left["tokens"] == 5
    gate.set_time(0)
    assert gate.balance("crew").spent["tokens"] == 1000
    gate.set_time(2_000_000_000)
    assert gate.balance("crew").left["tokens"] == 1000


async def test_waiters_take_their_turns_as_holds_settle(gate):
    ticket, in_flight = gate.admit("kim", "turn", cap=tokens(1000)), []

    async def call():
        with await ticket.hold_when_free("model", tokens(400)) as hold:
            in_flight.append(gate.status()["holds"])
            await asyncio.sleep(0)
            hold.settle(tokens(1))

    await asyncio.gather(*(call() for _ in range(200)))
    assert (max(in_flight), ticket.spent["tokens"]) == (2, 200)


async def test_a_settlement_does_not_wake_every_ticket_that_waits(gate):
    async def call(ticket):
        hold = await ticket.hold_when_free("model", tokens(1000))
        await asyncio.sleep(0)
        hold.release()

    tickets = [gate.admit("tom", "turn") for _ in range(300)]
    # With the loop's clock held still, no round of everyone falls due, however slow the machine.
    loop = asyncio.get_running_loop()
    with mock.patch.object(loop, "time", return_value=loop.time()):
        await asyncio.gather(*map(call, tickets))
    assert gate.status()["counts"]["refused"] < 20 * len(tickets)


async def test_a_waiter_is_served_behind_many_who_wait_for_other_room(gate):
    tickets = [gate.admit("kim", "turn", cap=tokens(1)) for _ in range(40)]
    holds = [ticket.hold("model", tokens(1)) for ticket in tickets]
    waiters = [asyncio.create_task(each.hold_when_free("model", tokens(1))) for each in tickets]
    await asyncio.sleep(0)
    for hold, waiter in reversed(list(zip(holds, waiters, strict=True))):
        assert not waiter.done()
        hold.release()
        (await waiter).release()


@pytest.mark.parametrize("ending", ["budget_exhausted", "ticket_revoked"])
async def test_a_waiter_is_refused_once_waiting_cannot_help(gate, ending):
    ticket = gate.admit("kim", "turn", cap=tokens(100))
    first = ticket.hold("model", tokens(100))
    waiter = asyncio.create_task(ticket.hold_when_free("model", amounts=tokens(50)))
    await asyncio.sleep(0)
    await asyncio.to_thread(first.settle if ending == "budget_exhausted" else gate.stop)
    with pytest.raises(wt.Refused, match=ending):
        await waiter


def test_a_spent_cap_closes_only_its_sinks(gate):
    ticket = gate.admit("kim", "turn", cap={"calls": 2})
    for _ in range(2):
        ticket.hold("tool", {}, "read_file").settle()
    assert refusal(ticket.check, "tool", "read_file") == "budget_exhausted"
    ticket.check("post")


def test_the_near_limit_callback_hears_of_each_crossing_once(gate):
    heard = []
    gate.on_near_limit(heard.append, at=0.5)
    ticket = gate.admit("tom", "turn", cap=tokens(800))
    for _ in range(7):
        ticket.hold("model", tokens(100)).settle()
    assert [(near.ticket, near.account, near.unit, near.spent, near.limit) for near in heard] == [
        (ticket.id, None, "tokens", 400, 800),
        (None, "crew", "tokens", 500, 1000),
    ]
