import asyncio
import contextvars
import functools
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
from os import system as imported_earlier

import pytest

import workticket as wt

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
posix = pytest.mark.skipif(sys.platform == "win32", reason="POSIX only")


def refused(code):
    return pytest.raises(wt.Refused, match=code)


def mkdir(path):
    return [sys.executable, "-c", f"import os; os.mkdir({str(path)!r})"]


def by_fork(path):
    if (pid := os.fork()) == 0:
        try:
            os.execv(sys.executable, mkdir(path))
        finally:
            os._exit(1)
    os.waitpid(pid, 0)


def by_asyncio(path):
    async def run():
        await (await asyncio.create_subprocess_exec(*mkdir(path))).wait()

    asyncio.run(run())


def by_multiprocessing(method):
    def run(path):
        process = multiprocessing.get_context(method).Process(target=os.mkdir, args=(path,))
        process.start()
        process.join()

    return pytest.param(run, id=method)


SPAWNS = [
    lambda path: subprocess.run(mkdir(path)),
    lambda path: subprocess.run(args=iter(mkdir(path)), env=dict(os.environ)),
    lambda path: subprocess.run(f'mkdir "{path}"', shell=True),
    lambda path: os.system(f'mkdir "{path}"'),
    lambda path: imported_earlier(f'mkdir "{path}"'),
    lambda path: os.popen(f'mkdir "{path}"').close(),
    by_asyncio,
    *map(by_multiprocessing, multiprocessing.get_all_start_methods()),
    *(
        pytest.param(spawn, marks=posix)
        for spawn in (
            by_fork,
            lambda path: os.waitpid(os.posix_spawn(sys.executable, mkdir(path), {}), 0),
            lambda path: os.spawnlp(os.P_WAIT, "sh", "sh", "-c", f'mkdir "{path}"'),
        )
    ),
]


@pytest.mark.parametrize("spawn", SPAWNS)
def test_every_way_to_spawn_is_checked(gate, intercepted, spawn, tmp_path):
    path = tmp_path / "made"
    with refused("ticket_missing"):
        spawn(path)
    with gate.admit("scout", "turn", scope=["read"]), refused("ticket_out_of_scope"):
        spawn(path)
    assert not path.exists()
    with gate.admit("scout", "turn"):
        spawn(path)
    assert path.exists()


@pytest.mark.parametrize("spawn", SPAWNS)
def test_shadow_mode_counts_a_spawn_once(gate, intercepted, spawn, tmp_path):
    gate.set_mode("shadow")
    spawn(tmp_path / "made")
    assert (tmp_path / "made").exists()
    assert gate.status()["counts"]["would_refuse"] == 1


def test_shadow_mode_leaves_a_childs_environment_alone(gate, intercepted):
    gate.set_mode("shadow")
    with gate.admit("scout", "turn"):
        shown = subprocess.check_output([sys.executable, "-c", "import os; print(*os.environ)"])
    assert b"WORKTICKET_TREE" not in shown


@posix
@pytest.mark.parametrize("call", ["execv(sys.executable, ['python', '-V'])", "execlp('sh', 'sh')"])
def test_exec_is_checked(call):
    program = f"import os, sys, workticket as wt; wt.intercept(wt.Gate()); os.{call}"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, input=b"")
    assert b"ticket_missing" in run.stderr and run.stdout == b""


@pytest.mark.parametrize(
    "command", ["exit 0", "exit 3", "exit -1", pytest.param("kill -9 $$", marks=posix)]
)
def test_system_returns_what_it_would_have(gate, command):
    expected = os.system(command)
    with wt.intercept(gate), gate.admit("scout", "turn"):
        assert os.system(command) == expected


def test_a_process_keeps_its_arguments_as_they_were_given(gate, intercepted):
    command = (sys.executable, "-V")
    with gate.admit("scout", "turn"):
        assert subprocess.run(command).args is command


class Quiet(subprocess.Popen):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs | {"stdin": subprocess.DEVNULL})


@pytest.mark.parametrize("replacement", [Quiet, functools.partial(subprocess.Popen, text=True)])
def test_a_program_may_have_replaced_popen(gate, replacement, monkeypatch, tmp_path):
    own = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", replacement)
    with wt.intercept(gate):
        for start in (subprocess.run, own):
            with refused("ticket_missing"):
                start(mkdir(tmp_path / "made"))
        with gate.admit("scout", "turn"):
            subprocess.run(mkdir(tmp_path / "made"), check=True)


def test_a_wrapped_builtin_is_still_no_method_and_still_pickles(gate, intercepted):
    class Shell:
        run = os.system

    with gate.admit("scout", "turn"):
        assert Shell().run("exit 0") == 0
    assert pickle.loads(pickle.dumps(os.system)) is os.system


LOADED_LATER = """
import socket, sys, workticket as wt

def refuses(function, *args):
    try:
        function(*args)
    except wt.Refused:
        return True

async def connect(host):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, writer = await asyncio.open_connection(host, listener.getsockname()[1])
        writer.close()

gate = wt.Gate()
gate.enroll("scout", rank="lieutenant")
with wt.intercept(gate):
    assert not {"asyncio", "multiprocessing"} & sys.modules.keys()
    import asyncio, multiprocessing

    for method in multiprocessing.get_all_start_methods():
        assert refuses(multiprocessing.get_context(method).Process().start)
    assert refuses(asyncio.run, connect("127.0.0.1"))
    with gate.admit("scout", "turn"):
        asyncio.run(connect("localhost"))
assert type(asyncio.base_events.__loader__) is type(asyncio.__spec__.loader)
assert not hasattr(multiprocessing.Process.start, "__wrapped__")
"""


def test_asyncio_and_multiprocessing_are_not_loaded_but_are_checked_once_they_are():
    subprocess.run([sys.executable, "-c", LOADED_LATER], check=True)


@posix
def test_a_forked_child_is_left_alone_until_it_intercepts_for_itself(gate, intercepted):
    def child():
        assert os.system("exit 0") == 0
        with wt.intercept(wt.Gate()), refused("ticket_missing"):
            contextvars.Context().run(os.system, "exit 0")

    with gate.admit("scout", "turn"):
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
    process.join()
    assert process.exitcode == 0


def test_a_unit_with_each_counts_spawns(policy):
    gate = wt.Gate(policy | {"units": policy["units"] | {"runs": {"closes": ["spawn"], "each": 1}}})
    gate.enroll("scout", rank="crew")
    with wt.intercept(gate), gate.admit("scout", "turn", cap={"runs": 1}):
        assert os.system("exit 0") == 0
        with refused("budget_exhausted"):
            os.system("exit 0")


def test_removal_puts_everything_back(gate, server):
    def state():
        classes = subprocess.Popen, socket.socket, asyncio.BaseEventLoop
        return os.system, imported_earlier, [dict(vars(each)) for each in classes], [*sys.meta_path]

    before = state()
    with wt.intercept(gate) as interception:
        kept = os.system
        with pytest.raises(RuntimeError, match="already intercepted"):
            wt.intercept(gate)
    assert state() == before and kept("exit 0") == 0
    with wt.intercept(gate):
        interception.remove()
        with refused("ticket_missing"):
            socket.create_connection(("127.0.0.1", server.port))


@pytest.mark.parametrize("options", [{"only": []}, {"only": ["tool"]}, {"exempt_hosts": "a"}])
def test_bad_arguments(gate, options):
    with pytest.raises((TypeError, ValueError), match="must"):
        wt.intercept(gate, **options)
