import asyncio

import pytest

import workticket as wt
from workticket.probos import check_at, hold_at, shadow_at


def crewed(mode):
    gate = wt.Gate(mode=mode)
    gate.enroll("scout", rank="ensign", aliases=["uuid-1"])
    gate.enroll("helper", rank="ensign")
    return gate


def shadow(gate, name="scout", kind="intent", refused=False):
    shadow_at(
        gate,
        presented_id=name,
        work_kind=kind,
        seam="s",
        origin="captain",
        origin_id="",
        refused=refused,
    )


def hold(gate, name="scout", kind="intent", child=False):
    return hold_at(gate, presented_id=name, work_kind=kind, seam="s", child=child)


def counts(gate):
    return {name: count for name, count in gate.status()["counts"].items() if count}


async def test_a_site_that_shadows_and_holds_makes_one_decision():
    gate = crewed("shadow")
    shadow(gate, "uuid-1")
    held = hold(gate, "uuid-1")
    await asyncio.sleep(0)
    for effect in ("model_call", "tool", "subprocess", "egress", "store_write"):
        check_at(gate, effect=effect, presented_id="scout")
    assert wt.current() is held.ticket and held.ticket.live
    held.end()
    held.end()
    assert wt.current() is None and not held.ticket.live
    assert counts(gate) == {"admitted": 1}


async def test_a_site_that_only_shadows_leaves_no_ticket():
    gate = crewed("shadow")
    shadow(gate, kind="ward_room_notice")
    await asyncio.sleep(0)
    assert (gate.status()["tickets"], counts(gate)) == ([], {"admitted": 1})


def test_disagreements_with_the_sites_own_check_are_counted():
    gate = crewed("shadow")
    shadow(gate, refused=True)
    gate.stop("scout")
    shadow(gate, refused=True)
    shadow(gate, refused=False)
    assert counts(gate)["disagreements"] == 2


def test_a_child_falls_with_its_parent():
    gate = crewed("shadow")
    outer, inner = (
        hold(gate, kind="agentic_run"),
        hold(gate, "helper", "delegated_task", child=True),
    )
    assert inner.ticket.parent == outer.ticket.id
    gate.stop("scout")
    check_at(gate, effect="model_call", presented_id=None)
    inner.end()
    assert wt.current() is outer.ticket
    outer.end()
    assert counts(gate)["would_refuse"] == 1


def test_denied_work_does_not_run_on_its_callers_ticket():
    gate = crewed("enforce")
    gate.stop("helper")
    with gate.admit("scout", "agentic_run") as ticket:
        held = hold(gate, "helper", "delegated_task", child=True)
        assert (held.denial.code, wt.current()) == ("agent_stopped", None)
        check_at(gate, effect="tool", presented_id="helper")
        held.end()
        assert wt.current() is ticket
    assert counts(gate)["without_ticket"] == 1


@pytest.mark.parametrize("mode", ["shadow", "enforce"])
def test_nothing_raises(mode):
    gate = crewed(mode)
    for service in (gate, None, object()):
        assert shadow(service, None, "no such kind") is None
        assert hold(service, 7, "no such kind").end() is None
        assert check_at(service, effect="no such effect", presented_id=[]) is None
    gate.close()
    assert hold(gate).end() is None
    assert wt.current() is None
