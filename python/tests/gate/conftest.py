import copy

import pytest

import workticket as wt
from workticket import testing

POLICY = {
    "ranks": ["ensign", "lieutenant", "commander"],
    "clearances": ["public", "secret"],
    "facts": ["mentioned"],
    "units": {"tokens": {"closes": ["model"]}, "calls": {"closes": ["tool"], "each": 1}},
    "classes": {
        "think": {"model": ["*"]},
        "read": {"tool": ["read_*"]},
        "web": {"egress": ["*.example.org", "bücher.example"]},
        "talk": {"post": ["*"]},
    },
    "rank": {"ensign": {"grants": ["think", "read", "talk"]}, "lieutenant": {"grants": ["web"]}},
    "kind": {
        "turn": {"ttl": "10m", "max_life": "1h"},
        "build": {"allow": [{"rank": "commander"}], "escalate": [{"rank": "lieutenant"}]},
    },
    "account": {"crew": {"limit": {"tokens": 1000}, "window": "day"}},
}


@pytest.fixture
def policy():
    return copy.deepcopy(POLICY)


@pytest.fixture
def crewed(policy):
    """Makes a gate with kim, an ensign, and tom, a lieutenant who spends from the account."""
    gates = []

    def make(gate_of=testing.gate, **options):
        gate = gate_of(policy, **options)
        gate.enroll("kim", rank="ensign", callsign="Harry")
        gate.enroll("tom", rank="lieutenant", account="crew")
        gates.append(gate)
        return gate

    yield make
    for gate in gates:
        gate.close()


@pytest.fixture
def gate(crewed):
    return crewed()


@pytest.fixture
def real_gate(crewed):
    return crewed(wt.Gate)


def refusal(call, *args, **kwargs):
    """The code that a call is refused with."""
    with pytest.raises(wt.Refused) as raised:
        call(*args, **kwargs)
    return raised.value.code
