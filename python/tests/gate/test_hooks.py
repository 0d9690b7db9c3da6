import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import workticket as wt


def test_a_hook_sees_the_request_read_only(gate):
    seen = []
    parent = gate.admit("kim", "turn")
    gate.add_hook(lambda request: seen.append(request) is None)
    parent.delegate("harry", "turn", scope=["read"], cap={"tokens": 5}, facts=["mentioned"])
    [request] = seen
    assert (request.principal, request.kind, request.parent) == ("kim", "turn", parent.id)
    assert (request.scope, request.cap, request.facts) == (("read",), {"tokens": 5}, ("mentioned",))
    with pytest.raises(AttributeError):
        request.kind = "build"


@pytest.mark.parametrize(
    ("hook", "code"),
    [
        (lambda request: False, "hook_denied"),
        (lambda request: 1, "hook_error"),
        (lambda request: None, "hook_error"),
        (lambda request: "yes", "hook_error"),
        (lambda request: 1 / 0, "hook_error"),
        (lambda: True, "hook_error"),
    ],
)
def test_only_true_passes(gate, hook, code):
    gate.add_hook(hook)
    with pytest.raises(wt.Denied) as raised:
        gate.admit("tom", "turn", estimate={"tokens": 5})
    assert (raised.value.code, gate.events()[-1]["code"]) == (code, code)
    assert (raised.value.__cause__ is not None) == (code == "hook_error")
    assert gate.balance("crew").held["tokens"] == 0


def test_what_could_never_pass_is_refused_at_once(gate):
    async def later(request):
        return True

    for hook in (later, "allow"):
        with pytest.raises(TypeError):
            gate.add_hook(hook)


def test_an_interrupt_in_a_hook_denies_and_goes_on_up(gate):
    @gate.add_hook
    def interrupted(request):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gate.decide("kim", "turn")
    assert gate.status()["tickets"] == []


def test_the_checks_run_again_after_a_hook(gate):
    gate.add_hook(lambda request: bool(gate.stop(request.principal)))
    assert gate.decide("kim", "turn").code == "agent_stopped"


def test_a_hook_cannot_change_the_request_by_emptying_its_lists(gate):
    scope, cap = ["".join("read")], {"".join("tokens"): 5}
    gate.add_hook(lambda request: scope.clear() is cap.clear())
    ticket = gate.admit("kim", "turn", scope=scope, cap=cap)
    assert (ticket.scope, ticket.remaining["tokens"]) == (("read",), 5)


def test_slow_hooks_that_call_the_gate_do_not_block_a_stop(real_gate):
    @real_gate.add_hook
    def slow(request):
        time.sleep(0.001)
        return real_gate.status()["holds"] == 0

    def until_denied(_):
        tickets = []
        while outcome := real_gate.decide("kim", "turn"):
            tickets.append(outcome)
            if len(tickets) == 20:
                real_gate.stop("kim")
        return outcome.code, any(ticket.live for ticket in tickets)

    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(until_denied, range(16))) == {("agent_stopped", False)}
