"""Threads that share a gate. They truly overlap only on free-threaded Python."""

import os
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import workticket as wt

THREADS = 4


def together(*jobs):
    """Each job's result, from threads that start at once."""
    start = threading.Barrier(len(jobs))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: (start.wait(), job())[1], jobs))


@pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python is not free-threaded"
)
def test_the_gil_stays_off():
    source = """
import sys
import workticket as wt, workticket.cli, workticket.context, workticket.testing
with wt.Gate() as gate, wt.intercept(gate), gate.admit("system:ship_computer", "turn"):
    print(sys._is_gil_enabled())
"""
    unforced = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    done = subprocess.run([sys.executable, "-c", source], env=unforced, capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (b"False", b"")


def test_no_check_passes_on_any_thread_once_a_stop_has_returned(real_gate):
    ticket, stopped = real_gate.admit("kim", "turn"), threading.Event()
    checking = threading.Barrier(THREADS + 1)

    def check():
        checking.wait()
        while True:
            was_stopped = stopped.is_set()
            try:
                ticket.check("tool", "read_file")
            except wt.Refused as refused:
                return refused.code
            assert not was_stopped

    def stop():
        checking.wait()
        real_gate.stop("kim")
        stopped.set()

    assert together(stop, *[check] * THREADS)[1:] == ["ticket_revoked"] * THREADS


def test_racing_threads_spend_a_cap_exactly(real_gate):
    ticket = real_gate.admit("kim", "turn", cap={"calls": 2000})
    read = ticket.bind(real_gate.guard("tool", "read_file")(lambda: 1))

    def spend():
        calls = 0
        try:
            while True:
                calls += read()
        except wt.Refused:
            return calls

    assert sum(together(*[spend] * THREADS)) == ticket.spent["calls"] == 2000


def test_of_threads_that_race_to_settle_a_hold_or_enter_a_ticket_one_wins(real_gate):
    ticket = real_gate.admit("kim", "turn")
    holds = [ticket.hold("model", {"tokens": 1}) for _ in range(200)]
    blocks = [ticket.use() for _ in holds]

    def wins(attempt, *arguments):
        try:
            attempt(*arguments)
        except (ValueError, RuntimeError):
            return False
        return True

    def race():
        settled = sum(wins(hold.settle, {"tokens": 3}) for hold in holds)
        return settled, sum(wins(block.__enter__) for block in blocks)

    assert [sum(each) for each in zip(*together(*[race] * THREADS), strict=True)] == [200, 200]
    assert ticket.spent["tokens"] == 600


def test_a_request_is_read_whole_while_another_thread_changes_its_list_and_dict(real_gate):
    scope, cap, done = ["think"], {"tokens": 1}, threading.Event()

    def change():
        while not done.is_set():
            # New strings each time, so that the old ones are freed.
            scope[:] = [name.lower() for name in ("THINK", "READ", "TALK")]
            scope[:] = ["THINK".lower()]
            cap["CALLS".lower()] = 5
            del cap["calls"]

    def decide():
        try:
            return {
                frozenset(real_gate.admit("kim", "turn", scope=scope, cap=cap).scope)
                for _ in range(5000)
            }
        finally:
            done.set()

    seen, _ = together(decide, change)
    assert seen <= {frozenset({"think"}), frozenset({"think", "read", "talk"})}


def test_a_plain_pool_lends_no_job_the_ticket_that_started_its_worker(real_gate):
    with ThreadPoolExecutor(1) as pool, real_gate.admit("kim", "turn") as first:
        assert pool.submit(wt.current).result() is None and wt.current() is first
        with real_gate.admit("tom", "turn", parent=None) as second:
            assert pool.submit(wt.current).result() is None
            assert pool.submit(second.bind(wt.current)).result() is second
