"""Replays scenario.txt through Rust, C and Python, and fails unless their events are identical.

Usage: compare.py RUST_PLAYER C_PLAYER

A player reads one step a line and prints its result, and last of all its events as JSON.
"""

import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def steps():
    for line in (HERE / "scenario.txt").read_text().splitlines():
        step, _, expected = line.partition("#")[0].partition("=>")
        if step.strip():
            yield step.strip(), expected.strip() or "ok"


def replay(language, *command):
    script = "".join(f"{step}\n" for step, _ in steps())
    output = subprocess.check_output(command, input=script, cwd=HERE, text=True)
    *results, events = output.splitlines()
    for (step, expected), result in zip(steps(), results, strict=True):
        assert result == expected, f"{language}: `{step}` gave {result}, not {expected}"
    return json.loads(events)


def main(rust_player, c_player):
    rust = replay("Rust", Path(rust_player).resolve())
    others = {
        "C": replay("C", Path(c_player).resolve()),
        "Python": replay("Python", sys.executable, "player.py"),
    }
    for language, events in others.items():
        for ours, theirs in zip(rust, events, strict=True):
            assert ours == theirs, f"Rust has\n{ours}\nbut {language} has\n{theirs}"
    sorts = {event["event"] for event in rust}
    assert len(sorts) >= 19, f"the scenario makes only {sorted(sorts)}"
    print(f"{len(rust)} events of {len(sorts)} sorts are identical in Rust, C and Python")


if __name__ == "__main__":
    main(*sys.argv[1:])
