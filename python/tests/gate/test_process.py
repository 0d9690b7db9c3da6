"""What happens at import, at a fork and at exit."""

import ast
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from workticket import _native


def run(source):
    done = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, timeout=100
    )
    return done.returncode, done.stdout.strip(), done.stderr


def test_the_import_loads_only_the_standard_library_and_little_of_that():
    source = """
import sys
before = set(sys.modules)
import workticket
workticket.Gate().decide("nobody", "turn")
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(sorted(loaded - set(sys.stdlib_module_names)), sorted(loaded & {"asyncio", "logging"}))
"""
    assert run(source) == (0, "['workticket'] []", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_gets_an_error_and_may_make_its_own_gate():
    source = """
import os, threading, warnings
import workticket as wt
warnings.simplefilter("ignore")
gate = wt.Gate()
gate.enroll("kim", rank="ensign")
ticket = gate.admit("kim", "turn")
hold = ticket.hold("model", {"tokens": 1})
threading.Thread(target=lambda: [gate.status() for _ in iter(int, 1)], daemon=True).start()
for _ in range(10):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        continue
    errors = []
    for call in (lambda: ticket.check("model"), lambda: gate.stop(), gate.status, hold.settle):
        try:
            call()
        except RuntimeError as error:
            errors.append("fork" in str(error))
    del ticket, hold, gate
    os._exit(errors != [True] * 4 or not wt.Gate().admit("system:ship_computer", "turn").live)
print(ticket.live)
"""
    assert run(source) == (0, "True", "")


def test_exiting_without_close_neither_aborts_nor_hangs():
    source = """
import threading, time
import workticket as wt
gate = wt.Gate({"ranks": ["ensign"], "classes": {"all": {"model": ["*"]}}, "kind": {"turn": {}}})
gate.enroll("kim", rank="ensign", grants=["all"])
gate.add_hook(lambda request: time.sleep(0) is None)
pause = gate.guard("model")(lambda: time.sleep(0))
def churn():
    while True:
        ticket = gate.admit("kim", "turn", ttl=0.001)
        ticket.on_end(lambda code, keep=ticket: time.sleep(0))
        gate.enroll("kim", rank="ensign")
        with gate.admit("kim", "turn"):
            pause()
for _ in range(2):
    threading.Thread(target=churn, daemon=True).start()
time.sleep(0.005)
"""
    exits = 20 if sys.platform == "win32" else 200  # a process is slow to start there
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run, [source] * exits)) == {(0, "", "")}


def test_a_finalizer_may_use_the_gate_while_python_shuts_down():
    source = """
import os
import workticket as wt
class Last:
    def __init__(self):
        self.gate, self.write = wt.Gate(), os.write
        self.gate.enroll("kim", rank="ensign")
        self.ticket = self.gate.admit("kim", "turn")
    def __del__(self):
        self.ticket.check("model", principal="kim")
        self.gate.stop("kim")
        try:
            self.ticket.check("model")
        except Exception as refused:
            self.write(1, repr(refused.args).encode())
last = Last()
"""
    assert run(source) == (0, "('ticket_revoked', 'model', None)", "")


def test_the_stubs_name_what_the_native_module_has():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    stub = ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text(encoding="utf-8"))
    classes = [node for node in stub.body if isinstance(node, ast.ClassDef)]
    for declared in filter(lambda node: hasattr(_native, node.name), classes):
        members = (node.name for node in declared.body if isinstance(node, ast.FunctionDef))
        assert public(members) == public(vars(getattr(_native, declared.name))), declared.name
