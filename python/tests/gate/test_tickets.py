import copy
import pickle
import queue
import threading
import time

import pytest

import workticket as wt
from workticket import testing

from .conftest import refusal


def live(gate):
    return [ticket["id"] for ticket in gate.status()["tickets"]]


def test_python_cannot_make_or_copy_a_ticket(gate):
    ticket = gate.admit("kim", "turn")
    for forge in (copy.copy, copy.deepcopy, pickle.dumps, lambda _: wt.Ticket()):
        with pytest.raises(TypeError):
            forge(ticket)
    with pytest.raises(TypeError):
        object.__new__(wt.Ticket)
    with pytest.raises(TypeError):
        type("Forged", (wt.Ticket,), {})


def test_with_makes_it_current_then_closes_it_and_works_once(gate):
    ticket = gate.admit("kim", "turn")
    with ticket:
        assert wt.current() is ticket
        with pytest.raises(RuntimeError, match="twice"), ticket:
            pass
        assert wt.current() is ticket
        gate.check("model")
    assert wt.current() is None
    assert refusal(ticket.check, "model") == "ticket_expired"
    with pytest.raises(RuntimeError, match="twice"), ticket:
        pass


def test_use_leaves_it_open(gate):
    ticket = gate.admit("kim", "turn")
    with ticket.use() as used, ticket.use():
        assert wt.current() is used is ticket
    assert wt.current() is None
    assert ticket.live


def test_nested_work_is_a_child_unless_it_asks_for_a_root(gate):
    with gate.admit("kim", "turn", scope=["read"]) as outer:
        assert gate.admit("tom", "turn").parent == outer.id
        assert gate.decide("tom", "turn", scope=["web"]).code == "ticket_widened"
        assert gate.admit("tom", "turn", parent=None).parent is None


def test_a_dropped_ticket_closes_unless_something_needs_it(gate):
    gate.admit("kim", "turn")
    assert live(gate) == []
    for keep in (
        lambda ticket: ticket.delegate("tom", "turn"),
        lambda ticket: ticket.hold("model", {}),
        lambda ticket: ticket.bind(print),
        lambda ticket: gate.decide("tom", "build", parent=ticket),
    ):
        kept = keep(gate.admit("kim", "turn"))
        assert live(gate)
        del kept
        assert live(gate) == []


def test_a_ticket_keeps_its_code_and_spend_after_its_slot_is_reused(crewed):
    gate = crewed(max_tickets=1)
    ends = [
        ("ticket_revoked", gate.revoke),
        ("ticket_expired", wt.Ticket.close),
        ("ticket_expired", lambda _: gate.advance(600)),
    ]
    ended = []
    for code, end in ends:
        ticket = gate.admit("kim", "turn", scope=["think"])
        ticket.hold("model", {"tokens": 9}).settle()
        end(ticket)
        ended.append((code, ticket))
    newest = gate.admit("kim", "turn")
    for _ in ("before it is closed", "and after"):
        for code, ticket in ended:
            assert refusal(ticket.check, "model") == refusal(ticket.renew) == code
            assert refusal(ticket.delegate, "kim", "turn") == ticket.ended == code
            assert (ticket.spent["tokens"], ticket.scope) == (9, ("think",))
            ticket.close()
    assert newest.live


def test_a_retry_gets_another_handle_and_the_last_one_closes(gate):
    request = {"key": "k", "estimate": {"tokens": 100}}
    first, second = (gate.admit("tom", "turn", **request) for _ in range(2))
    assert first.id == second.id
    assert gate.balance("crew").held["tokens"] == 100
    with pytest.raises(ValueError, match="different request"):
        gate.decide("tom", "turn", key="k")
    first.close()
    first.close()
    assert (first.live, second.live) == (False, True)
    second.close()
    assert gate.balance("crew").held["tokens"] == 0


def test_another_gates_ticket_is_unknown_even_with_the_same_seed(crewed):
    ours, theirs = crewed(), crewed()
    own = ours.admit("kim", "turn")
    with theirs.admit("kim", "turn") as foreign:
        assert refusal(ours.check, "model") == "ticket_unknown"
        assert ours.decide("kim", "turn").code == "ticket_unknown"
        with pytest.raises(ValueError, match="another gate"):
            ours.revoke(foreign)
    assert own.live


@pytest.mark.parametrize("sink", ["model", "tool", "spawn", "egress", "store", "post"])
def test_no_ticket_is_refused_and_a_test_ticket_passes_only_a_test_gate(gate, real_gate, sink):
    assert refusal(gate.check, sink) == refusal(gate.hold, sink, {}) == "ticket_missing"
    assert __name__ in gate.events()[-1]["detail"] or "conftest" in gate.events()[-1]["detail"]
    with testing.TestTicket():
        gate.check(sink)
        assert refusal(real_gate.check, sink) == "ticket_test_refused"
        assert real_gate.decide("kim", "turn").code == "ticket_test_refused"


def test_renew_stops_at_max_life(gate):
    ticket = gate.admit("kim", "turn")
    born = ticket.expires_at - 600
    for _ in range(7):
        gate.advance(500)
        ticket.renew()
    assert ticket.expires_at == born + 3600
    gate.advance(100)
    assert refusal(ticket.check, "model") == "ticket_expired"


def test_no_check_passes_after_expiry_on_the_real_clock(real_gate):
    ticket = real_gate.admit("kim", "turn", ttl=0.05)
    latest = time.perf_counter() + 0.05
    while True:
        before = time.perf_counter()
        if not ticket.allows("model"):
            break
        assert before < latest


def test_on_end_runs_once_with_the_code_and_may_call_the_gate(gate):
    heard = []
    parent = gate.admit("kim", "turn")
    child = parent.delegate("tom", "turn")
    child.on_end(lambda code: heard.append((code, gate.decide("kim", "turn").code)))
    gate.stop("kim")
    gate.stop("kim")
    child.close()
    child.on_end(heard.append)
    assert heard == [("ticket_revoked", "agent_stopped"), "ticket_revoked"]


def test_an_expiry_wakes_a_waiter_with_no_call_to_the_gate(real_gate):
    heard = queue.Queue()
    ticket = real_gate.admit("kim", "turn", ttl=0.05)
    ticket.on_end(heard.put)
    assert heard.get(timeout=30) == "ticket_expired"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_callback_that_hangs_or_raises_holds_up_neither_a_stop_nor_the_others(gate):
    release, heard = threading.Event(), queue.Queue()
    ticket = gate.admit("kim", "turn")
    for callback in (lambda _: release.wait(100), lambda _: 1 / 0, heard.put):
        ticket.on_end(callback)
    assert gate.stop("kim").revoked == 1
    assert heard.get(timeout=30) == "ticket_revoked"
    release.set()


def test_a_ticket_dropped_by_an_exception_lets_it_through(gate):
    heard = []

    def watched():
        ticket = gate.admit("kim", "turn")
        ticket.on_end(heard.append)
        return ticket

    with pytest.raises(ZeroDivisionError):
        print(watched(), 1 / 0)
    assert heard == ["ticket_expired"]


@pytest.mark.parametrize("enter", [lambda ticket: ticket, lambda ticket: ticket.use()])
def test_closing_an_abandoned_generator_brings_back_no_earlier_ticket(gate, enter):
    def steps():
        with enter(gate.admit("tom", "turn")):
            yield

    with gate.admit("tom", "turn").use():
        first, second = steps(), steps()
        next(first), next(second)
    first.close()
    assert wt.current() is None
    with gate.admit("kim", "turn") as narrow:
        second.close()
        assert wt.current() is narrow


def test_no_text_in_a_reason_keeps_a_stop_from_happening(gate):
    ticket = gate.admit("kim", "turn")
    assert gate.stop("kim", reason="wrote to caf\udce9.txt").revoked == 1
    assert ticket.ended == "ticket_revoked"
    assert "wrote to caf\ufffd" in str(gate.events())
