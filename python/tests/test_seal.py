import base64
import gc
import logging
import string

import pytest

import workticket as wt
from workticket import testing

POLICY = {
    "ranks": ["crew"],
    "units": {"tokens": {"closes": ["model"]}},
    "classes": {"read": {"tool": ["read_*"], "model": ["*"]}},
    "rank": {"crew": {"grants": ["read"]}},
    "kind": {"run": {"ttl": "1m"}},
}


def staffed(gate):
    gate.enroll("scout", rank="crew")
    gate.enroll("other", rank="crew")
    return gate


@pytest.fixture
def gate():
    return staffed(testing.gate(POLICY, max_tickets=2))


def code_of(call, *arguments, **keywords):
    with pytest.raises(wt.Refused) as raised:
        call(*arguments, **keywords)
    return raised.value.code


def reuse_every_slot(gate):
    return [gate.admit("other", "run") for _ in range(2)]


def test_an_unsealed_handle_is_the_live_ticket(gate):
    ticket = gate.admit("scout", "run")
    handle = gate.unseal(ticket.seal(audience="files"), audience="files")
    assert (handle.id, handle.principal, handle.kind) == (ticket.id, "scout", "run")
    handle.check("tool", "read_file", principal="scout")
    assert code_of(handle.check, "tool", "write_file") == "ticket_out_of_scope"
    handle.hold("model", {"tokens": 9}).settle({"tokens": 7})
    assert ticket.spent == {"tokens": 7}
    assert handle.delegate("other", "run").parent == ticket.id
    gate.stop("scout")
    assert code_of(handle.check, "tool", "read_file") == "ticket_revoked"


def test_an_unsealed_handle_closes_nothing(gate):
    ticket = gate.admit("scout", "run", key="once")
    token = ticket.seal(audience="files")
    with gate.unseal(token, audience="files") as handle:
        assert wt.current() is handle
    handle.close()
    handle.check("tool", "read_file")
    del handle
    gc.collect()
    assert ticket.live
    handle = gate.unseal(token, audience="files")
    ticket.close()
    assert handle.ended == "ticket_expired"


@pytest.mark.parametrize("reused", [False, True])
@pytest.mark.parametrize(
    ("end", "code"),
    [
        (lambda gate, ticket: ticket.close(), "ticket_expired"),
        (lambda gate, ticket: gate.advance(61), "ticket_expired"),
        (lambda gate, ticket: gate.revoke(ticket), "ticket_revoked"),
        (lambda gate, ticket: gate.stop("scout"), "ticket_revoked"),
    ],
)
def test_seals_and_handles_keep_the_code_of_an_ended_ticket(gate, end, code, reused):
    ticket = gate.admit("scout", "run")
    token = ticket.seal(audience="files")
    first, handle = (gate.unseal(token, audience="files") for _ in range(2))
    ticket.hold("model", {"tokens": 5}).settle()
    end(gate, ticket)
    del first
    _successors = reuse_every_slot(gate) if reused else []
    assert ticket.ended == code
    assert code_of(ticket.seal, audience="files") == code
    del ticket
    assert code_of(handle.check, "tool", "read_file") == code
    assert (handle.ended, handle.spent) == (code, {"tokens": 5})
    del handle
    assert code_of(gate.unseal, token, audience="files") == code


def test_the_memory_of_revocations_is_bounded(gate):
    def revoked_seal():
        ticket = gate.admit("scout", "run")
        token = ticket.seal(audience="files")
        gate.revoke(ticket)
        return token

    oldest, next_oldest, *_ = (revoked_seal() for _ in range(65_537))
    assert code_of(gate.unseal, next_oldest, audience="files") == "ticket_revoked"
    assert code_of(gate.unseal, oldest, audience="files") == "ticket_expired"


def test_anything_altered_is_unknown(gate):
    ticket = gate.admit("scout", "run")
    token = ticket.seal(audience="files")
    altered = [
        token[:place] + letter + token[place + 1 :]
        for place in range(len(token))
        for letter in string.ascii_letters + string.digits + "-_+/= \0é\ud800"
        if letter != token[place]
    ]
    altered += [token[:length] for length in range(len(token))]
    altered += [token + "A", token + "\n", " " + token, token * 100_000]
    assert {code_of(gate.unseal, bad, audience="files") for bad in altered} == {"ticket_unknown"}


def test_a_seal_is_for_one_audience_and_one_gate():
    for ours, theirs in [
        (wt.Gate(POLICY), wt.Gate(POLICY)),
        (testing.gate(POLICY, seed=1), testing.gate(POLICY, seed=2)),
    ]:
        ticket, twin = (staffed(gate).admit("scout", "run") for gate in (ours, theirs))
        token = ticket.seal(audience="files")
        assert twin.id == ticket.id
        assert code_of(theirs.unseal, token, audience="files") == "ticket_unknown"
        for audience in ["Files", "file", "files\0"]:
            assert code_of(ours.unseal, token, audience=audience) == "ticket_unknown"


@pytest.mark.parametrize("make", [wt.Gate, testing.gate])
def test_rotation_voids_seals_and_leaves_tickets(make):
    gate = staffed(make(POLICY))
    ticket = gate.admit("scout", "run")
    token = ticket.seal(audience="files")
    handle = gate.unseal(token, audience="files")
    gate.rotate_seal_key()
    assert code_of(gate.unseal, token, audience="files") == "ticket_unknown"
    handle.check("tool", "read_file")
    assert gate.unseal(ticket.seal(audience="files"), audience="files").live


def test_a_seal_stays_out_of_records_logs_and_reprs(gate, caplog):
    caplog.set_level(logging.DEBUG)
    ticket = gate.admit("scout", "run")
    token = ticket.seal(audience="files")
    assert len(token) == 52 and len(base64.urlsafe_b64decode(token[4:])) == 36
    handle = gate.unseal(token, audience="files")
    gate.stop("scout")
    with pytest.raises(wt.Refused) as raised:
        gate.unseal(token, audience="files")
    refusal = gate.events()[-1]
    assert (refusal["code"], refusal["name"]) == ("ticket_revoked", "files")
    shown = repr([handle, raised.value, str(raised.value), gate.events(), gate.status()])
    assert token[-20:] not in shown + caplog.text


def test_bad_arguments_are_the_callers_bug(gate):
    ticket = gate.admit("scout", "run")
    for audience, error in [(None, TypeError), ("", ValueError), ("x" * 256, ValueError)]:
        with pytest.raises(error, match="audience"):
            ticket.seal(audience=audience)
        with pytest.raises(error, match="audience"):
            gate.unseal("", audience=audience)
    with pytest.raises(TypeError, match="token must be a str"):
        gate.unseal(None, audience="files")


def test_shadow_mode_gives_stand_ins_that_no_enforcing_sink_passes(gate):
    gate.set_mode("shadow")
    ticket = gate.admit("scout", "run")
    before = ticket.seal(audience="files")
    gate.stop("scout")
    tokens = [before, ticket.seal(audience="files"), "forged"]
    handles = [gate.unseal(token, audience="files") for token in tokens]
    assert all(handle.allows("tool", "read_file") for handle in handles)
    gate.set_mode("enforce", only=["tool"])
    codes = ["ticket_revoked", "ticket_revoked", "ticket_unknown"]
    assert [code_of(handle.check, "tool", "read_file") for handle in handles] == codes
    assert [code_of(gate.unseal, token, audience="files") for token in tokens] == codes
