"""Owners killed at random moments under load. WORKTICKET_KILLS=200 is the full run."""

import os
import random
import subprocess
import sys
import time
from collections import Counter

import pytest

import workticket as wt

KILLS = int(os.environ.get("WORKTICKET_KILLS", "6"))

OWNER = """
import itertools, os, sys, threading, time
import workticket as wt

def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())

def work():
    while True:
        with gate.admit("scout", "run") as ticket:
            hold = ticket.hold("model", {"tokens": 10})
            time.sleep(0)
            hold.settle({"tokens": 7})

say("starting")
gate = wt.Gate(sys.argv[1], store=sys.argv[2])
gate.enroll("scout", rank="crew", account="all")
for _ in range(2):
    threading.Thread(target=work, daemon=True).start()
unsettled = gate.admit("scout", "run").hold("model", {"tokens": 1000})
for number in itertools.count():
    name = f"{sys.argv[3]}-{number}"
    spent = gate.balance("all").spent["tokens"]
    gate.stop(name)
    say("spent", spent)
    say("id", gate.admit("scout", "run").id)
    if number % 4:
        gate.lift(name)
        say("lifted", name)
    else:
        say("stopped", name)
    gate.top_up("all", {"tokens": 1})
    say("topped_up", name)
    gate.record_outcome("scout", True, key=name)
    say("outcome", name)
"""

POLICY = """
ranks = ["crew"]
units.tokens = { closes = ["model"] }
classes.think = { model = ["*"] }
rank.crew.grants = ["think"]
kind.run = {}
account.all = { limit = { tokens = 1_000_000_000_000 } }
"""


@pytest.mark.timeout(120 + 10 * KILLS)
def test_nothing_acknowledged_is_lost(tmp_path):
    policy, store = tmp_path / "policy.toml", tmp_path / "store"
    policy.write_text(POLICY)
    wt.Gate(policy, store=store).close()
    chance, reader = random.Random(1), wt.StoreReader(store)
    said = {word: [] for word in ("spent", "id", "stopped", "lifted", "topped_up", "outcome")}
    recorded, holds, head, seen = Counter(), {}, reader.head(), 0

    for kill in range(KILLS):
        command = [sys.executable, "-c", OWNER, policy, store, str(kill)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as owner:
            # Most are killed under load, and some while they recover from the kill before.
            lines = [owner.stdout.readline() for _ in range(1 if kill % 5 == 4 else 6)]
            time.sleep(chance.uniform(0, 0.01 if kill % 5 == 4 else 0.15))
            assert owner.poll() is None
            owner.kill()
            lines += owner.stdout.readlines()
        for word, value in map(str.split, lines[1:]):
            said[word].append(value)

        head = reader.verify(head)["head"]
        wanted = ["held", "settled", "topped_up", "recovered"]
        for event in reader.events(after=seen, events=wanted):
            seen, tokens = event["seq"], event["amounts"].get("tokens", 1)
            recorded[event["event"]] += tokens
            if event["event"] == "held":
                holds[event["related"]] = tokens
            elif event["event"] == "settled":
                del holds[event["related"]]

        # A replica, mostly, so that the next owner is the one that has to recover.
        with wt.Gate(policy, store=store) if kill % 3 == 2 else reader.replica() as heir:
            stops = {stop["name"] for stop in heir.status()["stops"]}
            balance = heir.balance("all")
        assert stops >= set(said["stopped"]) and not stops & set(said["lifted"])
        assert balance.spent["tokens"] == recorded["settled"] + sum(holds.values())
        assert balance.spent["tokens"] >= max(map(int, said["spent"]))
        added = balance.limit["tokens"] - 10**12
        assert (
            len(said["topped_up"])
            <= added
            <= min(len(said["topped_up"]) + kill, recorded["topped_up"]) + 1
        )
        assert {outcome["key"] for outcome in reader.outcomes()} >= set(said["outcome"])

    ids = list(map(int, said["id"]))
    assert ids == sorted(set(ids))
    assert recorded["recovered"] >= KILLS // 2 and said["stopped"]
