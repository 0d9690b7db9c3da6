import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from shutil import copytree
from textwrap import dedent

import pytest

from workticket import census
from workticket.cli import main

REGISTRY = """
[seam.turn]
calls = ["handle"]
defs = ["handle"]

[sink.model]
calls = ["*llm.complete"]
defs = ["*Client.complete"]

[sink.spawn]
system.backup = ["app.host.back_up"]

[identity]
owners = ["app.names"]
names = ["*callsign"]
prefixes = ["did:"]
defs = ["*resolve_agent"]
"""
HOST = """
import subprocess

class Client:
    @gate.guard("model")
    def complete(self): return post()

class Agent:
    def handle(self):
        with gate.admit(self.id, "turn"):
            return self.llm.complete()

@gate.guard("tool", "read")
def read(): return 1

def back_up(): subprocess.run("git")

def old(agent): subprocess.call(agent.handle())
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(dedent(text), encoding="utf-8")


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


@pytest.fixture
def tree(tmp_path):
    write(tmp_path, {"census.toml": REGISTRY, "src/app/__init__.py": "", "src/app/host.py": HOST})
    census.freeze(tmp_path / "src")
    return tmp_path


@pytest.fixture
def statuses(tmp_path):
    def scan(body, registry=""):
        head = "import contextlib, httpx, subprocess, workticket as wt\nfrom os import system\n"
        source = head + "async def f(t: wt.Ticket, x):\n " + body.replace("\n", "\n ")
        write(tmp_path, {"m.py": source, "census.toml": registry})
        return [site.status for site in census.take(tmp_path).sites]

    return scan


@pytest.mark.parametrize(
    "body",
    [
        "gate.check('spawn'); system(x)",
        "self._gate.check(sink='spawn', name='git'); system(x)",
        "t.check(SINK_SPAWN); system(x)",
        "wt.current().check('spawn'); system(x)",
        "with ticket.hold('spawn', {}): system(x)",
        "with await t.hold_when_free('spawn', {}): system(x)",
        "with gate.admit(x, 'k') as mine:\n mine.check('spawn'); system(x)",
        "g = wt.Gate(); g.check('spawn'); system(x)",
        "check_at(x, effect=EFFECT_SUBPROCESS, presented_id=None); system(x)",
        "try: gate.check('spawn')\nexcept wt.Refused: return\nsystem(x)",
        "if x: gate.check('spawn')\nelif t: raise x\nelse: t.check('spawn')\nsystem(x)",
        "gate.check('spawn'); await x.run_in_executor(None, lambda: system(x))",
        "def inner(): system(x)\ngate.check('spawn'); x.submit(inner)",
        "@gate.guard('spawn', 'git')\ndef inner(): system(x)",
    ],
)
def test_guarded(statuses, body):
    assert statuses(body) == ["ticketed"]


@pytest.mark.parametrize(
    "body",
    [
        "system(x); gate.check('spawn')",
        "gate.check('model'); system(x)",
        "gate.check(x); system(x)",
        "aggregate.check('spawn'); system(x)",
        "gate.guard('spawn'); system(x)",
        "with gate.admit(x, 'k'): system(x)",
        "if x: gate.check('spawn')\nsystem(x)",
        "for _ in x: gate.check('spawn')\nsystem(x)",
        "x and gate.check('spawn')\nsystem(x)",
        "y = lambda: gate.check('spawn')\nsystem(x)",
        "try: gate.check('spawn')\nexcept wt.Refused: pass\nsystem(x)",
        "with contextlib.suppress(Exception): gate.check('spawn')\nsystem(x)",
        "with t.hold('spawn', {}): pass\nsystem(x)",
        "def inner(): system(x)\ninner(); gate.check('spawn'); inner()",
        "def inner(): system(x); inner()",
        "import subprocess as sp; sp.run(x)",
        "from subprocess import Popen as P; p = P(x); p.wait(); print(p)",
        "go = subprocess.run; again = go; again(x)",
        "x.to_thread(subprocess.run, x)",
        "getattr(subprocess, 'run')(x)",
        "m = __import__('subprocess'); m.run(x)",
        "return f'{system(x)}'",
    ],
)
def test_unguarded(statuses, body):
    assert statuses(body) == ["unguarded"]


@pytest.mark.parametrize(
    ("guard", "status"),
    [
        ("gate.admit(x, 'k')", "ticketed"),
        ("if not gate.decide(x, 'k'): return", "ticketed"),
        ("y = t.delegate(x, 'k')", "ticketed"),
        ("shadow_at(x)", "ticketed"),
        ("from seam import hold_at as h; y = h(x)", "ticketed"),
        ("x.let_in()", "ticketed"),
        ("gate.decide(x, 'k')", "unguarded"),
        ("gate.check('tool')", "unguarded"),
    ],
)
def test_a_seam_needs_an_admission(statuses, guard, status):
    registry = "seam.turn = { calls = ['handle'], guards = ['let_in'] }"
    assert statuses(f"{guard}\nx.handle()", registry) == [status]


def test_a_client_is_guarded_by_its_transport(statuses):
    body = "a = httpx.Client(transport=wt.http.Transport(x)); a.get(x)\nhttpx.Client().get(x)"
    assert statuses(body) == ["ticketed"] * 2 + ["unguarded"] * 2


def test_a_guarded_method_does_not_excuse_a_library_call_of_the_same_name(statuses):
    body = "@gate.guard('spawn')\ndef run(): x()\nsubprocess.run(x)"
    assert statuses(body, "sink.spawn.defs = ['run']") == ["ticketed", "unguarded"]


def test_aliases_are_followed_across_modules(tmp_path):
    files = {
        "p/__init__.py": "from .a import go as launch",
        "p/a.py": "import subprocess\ngo = subprocess.run",
        "p/q/b.py": "from .. import launch as l\nimport p\nl()\np.a.go()",
        "p/c.py": "from os import *\npopen('x')",
        ".venv/x.py": "not python",
    }
    write(tmp_path, files)
    for root in (tmp_path, tmp_path / "p"):
        found = [(site.function, site.line) for site in census.take(root).sites]
        assert found == [("p.c", 2), ("p.q.b", 3), ("p.q.b", 4)]


def test_each_site_is_classed(tree):
    assert [(site.key, site.status) for site in census.check(tree / "src").sites] == [
        ("app.host.Client.complete: sink.model definition", "ticketed"),
        ("app.host.Agent.handle: seam.turn definition", "ticketed"),
        ("app.host.Agent.handle: sink.model *llm.complete", "ticketed"),
        ("app.host.back_up: sink.spawn subprocess.run", "system"),
        ("app.host.old: seam.turn handle", "ticketed"),
        ("app.host.old: sink.spawn subprocess.call", "unguarded"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "failure"),
    [
        ('@gate.guard("model")', "", "new in app.host.Client.complete"),
        ("gate.admit(", "other(", "new in app.host.Agent.handle: seam.turn"),
        ('@gate.guard("tool", "read")', "", "guard removed: app.host.read: tool"),
        ("class Agent:", "def handle(): go()\nclass Agent:", "new in app.host.handle"),
        ("agent.handle())", "0); subprocess.call(1)", "2 here, 1 in the baseline"),
        ("subprocess.call", "print", "fixed or gone"),
        ("def back_up", "def renamed", "lists app.host.back_up, which the tree does not define"),
        ("complete", "finish", "sink.model matches nothing"),
        ("return 1", "n = a.callsign; n.lower()", r"identity lower\(\) on \*callsign"),
        ("return 1", "x.startswith('did:a')", "identity startswith"),
        ("return 1", "import re; re.match('^did:', x)", "identity match"),
        ("def read", "def _resolve_agent", "identity definition"),
    ],
)
def test_a_mutation_fails(tree, old, new, failure):
    edit(tree / "src/app/host.py", old, new)
    with pytest.raises(AssertionError, match=failure):
        census.check(tree / "src")


def test_moved_lines_and_an_owner_parsing_pass(tree):
    edit(tree / "src/app/host.py", "import subprocess", "\n\nimport subprocess")
    write(tree, {"src/app/names.py": "def resolve_agent(callsign): return callsign.lower()"})
    assert census.take(tree / "src").failures == []


def test_attached_functions_are_ticketed(statuses, tmp_path):
    assert statuses("system(x)", "sink.spawn.attached = ['m.f']") == ["ticketed"] * 2
    assert census.Registry.load(tmp_path / "census.toml").attached == {"m.f"}


def test_files_with_a_bom_and_crlf_read_the_same(tree):
    before = census.take(tree / "src")
    for name in ("census.toml", "census.baseline.json", "src/app/host.py"):
        text = (tree / name).read_text()
        (tree / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert census.take(tree / "src") == before


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("census.toml", "[sink.spwan]", "did you mean 'spawn'?"),
        ("census.toml", "seam.a.calls = 'x'", "seam.a.calls must be a list"),
        ("census.toml", "seam.a.calls = ['x ']", "'x ' is not a name"),
        ("census.toml", "[seam\n", "line 1"),
        ("census.toml", "include = ['other']", "no Python file"),
        ("census.baseline.json", "[]", "not a census baseline"),
        ("src/app/bad.py", "\ndef (", "bad.py:2: cannot read it as Python"),
    ],
)
def test_bad_input_is_one_line(tree, capsys, name, text, message):
    write(tree, {name: text})
    assert main(["census", str(tree / "src")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_command(tree, capsys):
    command = ["census", str(tree / "src")]
    assert main([*command, "--all"]) == 0
    assert "pinned to system:backup" in capsys.readouterr().out
    write(tree, {"src/app/new.py": "import os\nos.system('x')"})
    assert main([*command, "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert "new.py:2" in result["failures"][0]
    assert result["blind_spots"]
    assert main([*command, "--freeze"]) == main(command) == 0
    assert main([*command, "--registry", "standard", "--freeze"]) == 2
    assert main([*command, "--baseline", str(tree / "absent.json")]) == 2
    assert main(["census", str(tree / "absent")]) == 2
    assert main(["census", str(tree / "src/app/host.py")]) == 2


def test_other_commands_do_not_load_the_census():
    code = "import sys, workticket.cli as c; c.main([]); print('workticket.census' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "False"


def test_probos_registry_lists_its_attachments():
    attached = census.Registry.load("probos").attached
    assert "probos.tools.registry.ToolRegistry.check_and_invoke" in attached


@pytest.mark.skipif(find_spec("probos") is None, reason="needs ProbOS (commit 11d4f24) importable")
def test_probos_passes_until_a_seam_is_added(tmp_path):
    copytree(Path(find_spec("probos").origin).parent, tmp_path / "probos")
    census.check(tmp_path)
    write(tmp_path, {"probos/new.py": "class A:\n async def handle_intent(self): return 1"})
    assert "probos.new.A.handle_intent" in census.take(tmp_path).failures[0]


def test_a_full_name_matches_calls_in_its_own_module(tmp_path):
    source = "def ask(): pass\nclass Client: pass\nask()\nClient().send()\nother.ask()\n"
    registry = 'sink.model.calls = ["app.llm.ask", "app.llm.Client().send"]'
    write(tmp_path, {"census.toml": registry, "app/__init__.py": "", "app/llm.py": source})
    assert [site.line for site in census.take(tmp_path / "app").sites] == [3, 4]
