import collections
import logging
import pickle
import types

import pytest

import workticket as wt

from .conftest import refusal


def test_a_ticket_shows_what_it_was_given(gate):
    ticket = gate.decide("HARRY", "turn", scope=["read"], cap={"tokens": 50}, ttl=30)
    assert (ticket.principal, ticket.kind, ticket.scope) == ("kim", "turn", ("read",))
    assert (ticket.parent, ticket.would_deny, ticket.live) == (None, None, True)
    assert ticket.remaining == {"calls": None, "tokens": 50}
    assert ticket.spent == {"calls": 0, "tokens": 0}
    assert ticket.expires_at == gate.events()[-1]["at"] + 30
    with pytest.raises(AttributeError):
        ticket.scope = ("web",)


def test_a_denial_is_falsy_and_admit_raises_it(gate):
    denial = gate.decide("kim", "build")
    assert not denial
    assert (denial.code, denial.check, denial.final) == ("agency_insufficient", "agency", True)
    with pytest.raises(wt.Denied) as raised:
        gate.admit("kim", "build")
    denied = raised.value
    assert isinstance(denied, wt.Refused)
    assert (denied.code, denied.check, denied.escalation) == (denial.code, "agency", None)
    assert str(denied) == str(denial) == str(pickle.loads(pickle.dumps(denied)))
    assert "'kim' asked for 'build'" in str(denied)


def test_a_refusal_is_one_line_whatever_the_name(gate):
    with pytest.raises(wt.Refused) as raised:
        gate.admit("kim", "turn").check("tool", "rm\n\x1b[2J" * 1000)
    assert str(raised.value).isprintable()
    assert len(str(raised.value)) < 300


@pytest.mark.parametrize(
    ("request_", "error", "cause"),
    [
        ({"kind": "tunr"}, ValueError, 'did you mean "turn"'),
        ({"kind": None}, TypeError, "kind must be a str"),
        ({"principal": 7}, TypeError, "principal must be a str"),
        ({"principal": "\ud800"}, ValueError, "surrogates"),
        ({"scope": ["reed"]}, ValueError, 'did you mean "read"'),
        ({"scope": "read"}, TypeError, "list of names"),
        ({"scope": [None]}, TypeError, "must be a str"),
        ({"facts": {"mentioned": False}}, TypeError, "list of names"),
        ({"facts": ["heard"]}, ValueError, "no fact"),
        ({"clearance": None}, TypeError, "not None"),
        ({"account": None}, TypeError, "not None"),
        ({"account": "bank"}, ValueError, "no account"),
        ({"origin": "captian"}, ValueError, 'did you mean "captain"'),
        ({"observed": "yes"}, ValueError, "admit"),
        ({"cap": {"token": 1}}, ValueError, "no unit"),
        ({"cap": 5}, TypeError, "dict of amounts"),
        ({"cap": {"tokens": -1}}, OverflowError, "from 0"),
        ({"cap": {"tokens": 2**64}}, OverflowError, "from 0"),
        ({"cap": {"tokens": 1.5}}, TypeError, "int"),
        ({"cap": {"tokens": True}}, TypeError, "int"),
        ({"cap": {3: 1}}, TypeError, "unit must be a str"),
        ({"estimate": {"tokens": None}}, TypeError, "int"),
        ({"ttl": 0}, ValueError, "above zero"),
        ({"ttl": -1}, ValueError, "-1"),
        ({"ttl": float("nan")}, ValueError, "NaN"),
        ({"ttl": "5m"}, TypeError, "seconds"),
        ({"parent": 1}, TypeError, "Ticket"),
        ({"key": ""}, ValueError, "empty"),
        ({"work_item": "x" * 256}, ValueError, "255"),
    ],
)
def test_a_callers_bug_is_an_error_and_in_shadow_mode_a_count(gate, request_, error, cause):
    arguments = {"principal": "kim", "kind": "turn", **request_}
    with pytest.raises(error, match=cause):
        gate.decide(**arguments)
    assert gate.status()["tickets"] == []

    gate.set_mode("shadow")
    assert gate.admit(**arguments).would_deny.code == "request_invalid"
    assert gate.status()["counts"]["would_deny"] == 1


def test_none_never_stands_for_any_name(gate):
    ticket = gate.admit("kim", "turn")
    for call in (
        lambda: ticket.check("model", None),
        lambda: ticket.check("model", principal=None),
        lambda: ticket.hold("model", {}, None),
        lambda: gate.stop(None),
        lambda: gate.lift(None),
        lambda: gate.enroll("kim", rank=None),
        lambda: gate.set_mode("shadow", only=None),
    ):
        with pytest.raises(TypeError, match="not None"):
            call()
    assert ticket.live
    assert gate.mode == "enforce"


def test_any_iterable_and_any_mapping_will_do(gate):
    class Word(str):
        pass

    cap = types.MappingProxyType({Word("tokens"): 2**63, "calls": None})
    ticket = gate.admit(Word("kim"), "turn", scope=iter({"read"}), cap=cap, ttl=float("inf"))
    assert ticket.remaining == {"calls": None, "tokens": 2**63}
    ticket.check(Word("tool"), Word("read_file"))
    ticket.check("".join(["to", "ol"]), name="read_file", principal="harry")


def test_a_check_names_its_sink_and_converts_a_host(gate):
    ticket = gate.admit("tom", "turn")
    for host in ("Docs.Example.org.", "BÜCHER.example", "xn--bcher-kva.example"):
        assert ticket.check("egress", host) is None
    for host in ("example.org", "https://docs.example.org", "a@docs.example.org", ""):
        assert refusal(ticket.check, "egress", host) == "ticket_out_of_scope"
    assert refusal(ticket.check, "tool") == "ticket_out_of_scope"
    assert refusal(ticket.check, "model", principal="kim") == "ticket_principal_mismatch"
    with pytest.raises(ValueError, match='did you mean "model"'):
        ticket.check("modle")
    with pytest.raises(TypeError):
        ticket.check("tool", b"read_file")
    with pytest.raises(TypeError):
        wt.Ticket.check(object(), "model")


def test_allows_is_recorded_and_would_allow_is_not(gate):
    ticket = gate.admit("kim", "turn")
    assert ticket.allows("model")
    assert not ticket.would_allow("spawn", "git")
    assert gate.status()["counts"]["refused"] == 0
    assert not ticket.allows("spawn", "git")
    assert gate.status()["counts"]["refused"] == 1


def test_explain_gives_every_verdict_and_changes_nothing(gate):
    gate.add_hook(lambda request: pytest.fail("a hook ran"))
    gate.stop("kim")
    before = gate.events()
    assert gate.explain("kim", "build", scope=["web"]) == {
        "vessel_stop": "pass",
        "agent_stop": "agent_stopped",
        "lifecycle": "pass",
        "identity": "pass",
        "agency": "agency_insufficient",
        "scope": "scope_not_granted",
        "budget": "pass",
        "hooks": "not_run",
    }
    assert gate.events() == before


def test_a_stop_says_what_it_reached(gate):
    tickets = [gate.admit("kim", "turn") for _ in range(3)]
    stop = gate.stop("harry", reason="looping")
    assert (bool(stop), stop.known, stop.enforced, stop.revoked) == (True, True, True, 3)
    assert not gate.stop("nobody")
    assert gate.lift("kim")
    assert [ticket.ended for ticket in tickets] == ["ticket_revoked"] * 3
    assert gate.admit("kim", "turn").live


def test_a_bad_policy_names_its_place_and_a_reload_keeps_the_old(gate, policy, tmp_path):
    file = tmp_path / "policy.toml"
    file.write_bytes(b'\xef\xbb\xbfranks = ["a"]\r\n[kind.x]\r\nalow = []\r\n')
    with pytest.raises(wt.PolicyError, match=r'line 3.*did you mean "allow"') as raised:
        gate.reload(file)
    assert raised.value.line == 3
    policy["kind"]["turn"]["cap"] = {"tokens": None}
    with pytest.raises(wt.PolicyError, match=r"kind\.turn\.cap\.tokens"):
        gate.reload(policy)
    policy["kind"] = policy
    with pytest.raises(wt.PolicyError, match="nested too deeply"):
        gate.reload(policy)
    with pytest.raises(wt.PolicyError, match="cannot be read"):
        wt.Gate(tmp_path / "missing.toml")
    assert gate.admit("kim", "turn").live


def test_a_reload_reaches_a_name_that_has_been_checked(gate, policy):
    ticket = gate.admit("kim", "turn")
    ticket.check("tool", "read_file")
    policy["classes"]["read"] = {"tool": ["search_*"]}
    policy["classes"]["a_new_first_class"] = {"tool": ["read_file"]}
    gate.reload(policy)
    assert refusal(ticket.check, "tool", "read_file") == "ticket_out_of_scope"
    ticket.check("tool", "search_logs")


def test_refusals_and_denials_are_logged(gate, caplog):
    with caplog.at_level(logging.INFO, "workticket"):
        gate.decide("kim", "build")
        refusal(gate.check, "model")
    assert [(record.levelname, record.code) for record in caplog.records] == [
        ("WARNING", "agency_insufficient"),
        ("WARNING", "ticket_missing"),
    ]


def test_a_closed_gate_ends_its_work_and_admits_nothing(policy):
    with wt.Gate(policy) as gate:
        gate.enroll("tom", rank="ensign", account="crew")
        ticket = gate.admit("tom", "turn")
        hold = ticket.hold("model", {"tokens": 70})
    assert refusal(ticket.check, "model") == "ticket_revoked"
    assert gate.balance("crew").spent["tokens"] == 70
    hold.settle({"tokens": 10})
    with pytest.raises(RuntimeError, match="closed"):
        gate.decide("tom", "turn")


@pytest.mark.parametrize("mapping", [dict, types.MappingProxyType, collections.UserDict])
def test_a_mapping_is_no_list_of_facts(gate, mapping):
    with pytest.raises(TypeError, match="a list of names"):
        gate.decide("kim", "turn", facts=mapping({"mentioned": False}))
