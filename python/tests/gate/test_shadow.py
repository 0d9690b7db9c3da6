import pytest

from .conftest import refusal


@pytest.fixture
def shadow(crewed):
    return crewed(mode="shadow", max_tickets=2, max_holds=1)


@pytest.mark.parametrize(
    ("principal", "kind", "request_"),
    [
        ("nobody", "turn", {}),
        ("kim", "build", {}),
        ("tom", "build", {}),
        ("kim", "turn", {"scope": ["web"]}),
        ("tom", "turn", {"estimate": {"tokens": 1001}}),
    ],
)
def test_it_reaches_the_verdict_that_enforcement_does(gate, shadow, principal, kind, request_):
    denial = gate.decide(principal, kind, **request_)
    ticket = shadow.admit(principal, kind, **request_, observed="admit")
    assert ticket.would_deny
    assert (ticket.would_deny.code, ticket.would_deny.check) == (denial.code, denial.check)
    ticket.check("spawn", "rm")
    counts = shadow.status()["counts"]
    assert [counts[name] for name in ("would_deny", "denied", "disagreements")] == [1, 0, 1]
    assert shadow.balance("crew").held["tokens"] == 0


def test_nothing_raises_with_everything_shadowed(shadow):
    tickets = [shadow.admit("kim", "turn") for _ in range(3)]
    assert tickets[-1].would_deny.code == "ticket_registry_full"
    assert not shadow.stop("kim").enforced
    for ticket in tickets:
        ticket.check("modle")
        ticket.check("tool", None)
        assert ticket.allows("model")
        holds = [ticket.hold("model", amounts) for amounts in ({}, {"coins": 1}, {"tokens": -1})]
        for hold in holds:
            hold.settle({"tokens": 1.5})
        ticket.renew()
        ticket.close()
    shadow.check("model")
    assert shadow.status()["counts"]["without_ticket"] == 1


def test_a_runaway_delegation_is_dropped_without_recursion(crewed):
    ticket = crewed(mode="shadow").admit("kim", "turn")
    for _ in range(100_000):
        ticket = ticket.delegate("kim", "turn")
    assert ticket.would_deny


def test_enforcement_comes_part_by_part(shadow):
    ticket = shadow.admit("kim", "build")
    shadow.set_mode("enforce", only=["tool", "scope"])
    assert (shadow.mode, shadow.enforces("tool"), shadow.enforces("model")) == (
        "staged",
        True,
        False,
    )
    ticket.check("model")
    assert refusal(ticket.check, "tool", "read_file") == "agency_insufficient"
    assert shadow.decide("kim", "build", scope=["web"]).code == "scope_not_granted"
    with pytest.raises(ValueError, match='did you mean "agency"'):
        shadow.set_mode("enforce", only=["agensy"])


def test_a_malformed_question_raises_nothing(shadow):
    assert shadow.admit("kim", "turn").would_allow("tool", None)
