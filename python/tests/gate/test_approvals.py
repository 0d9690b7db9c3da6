import asyncio

import pytest

import workticket as wt


def test_an_approval_gives_one_ticket(gate):
    with pytest.raises(wt.Denied) as raised:
        gate.admit("tom", "build", cap={"tokens": 5})
    escalation = raised.value.escalation
    assert not escalation
    assert (raised.value.code, raised.value.final) == ("approval_required", False)
    assert escalation.redeem().id == escalation.id
    gate.approve(escalation.id)
    assert escalation.redeem().remaining["tokens"] == 5
    assert escalation.redeem().code == "approval_used"
    with pytest.raises(ValueError, match="pending"):
        gate.approve(escalation.id)


async def test_a_replayed_grandchild_is_one_item_and_one_ticket(gate):
    root = gate.admit("kim", "turn")
    child = root.delegate("kim", "turn")
    asked = [gate.decide("tom", "build", parent=child, key="step-3") for _ in range(3)]
    [item] = gate.pending()
    assert [ticket["id"] for ticket in item["chain"]] == [root.id, child.id]
    gate.approve(item["id"])
    tickets = [await escalation for escalation in asked]
    assert {(ticket.id, ticket.parent) for ticket in tickets} == {(tickets[0].id, child.id)}


@pytest.mark.parametrize(
    ("end", "code"),
    [
        (lambda gate, id: gate.reject(id), "approval_rejected"),
        (lambda gate, id: gate.advance(3600), "approval_expired"),
        (lambda gate, id: gate.stop("tom"), "agent_stopped"),
    ],
)
async def test_a_waiter_is_woken_with_a_denial(gate, end, code):
    escalation = gate.decide("tom", "build")
    waiter = asyncio.ensure_future(escalation)
    await asyncio.sleep(0)
    await asyncio.to_thread(end, gate, escalation.id)
    assert (await waiter).code == code
    assert gate.pending() == []


async def test_an_approval_expires_on_the_real_clock_with_no_call_to_the_gate(real_gate, policy):
    policy["kind"]["build"]["approval_ttl"] = "50ms"
    real_gate.reload(policy)
    assert (await real_gate.decide("tom", "build")).code == "approval_expired"
