import _socket
import asyncio
import contextvars
import multiprocessing
import os
import socket
import subprocess
import sys
import urllib.request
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


@pytest.mark.parametrize("command", ["exit 0", "exit 3", pytest.param("kill -9 $$", marks=posix)])
def test_system_returns_what_it_would_have(gate, command):
    expected = os.system(command)
    with wt.intercept(gate), gate.admit("scout", "turn"):
        assert os.system(command) == expected


def test_a_program_is_not_allowed_for_its_name_alone(gate, intercepted, tmp_path):
    (tmp_path / "python").write_text("")
    with gate.admit("scout", "turn"):
        with refused("ticket_out_of_scope"):
            subprocess.run(["./python"], cwd=tmp_path)
        with refused("ticket_out_of_scope"):
            subprocess.run(["python"], executable=tmp_path / "python")


@posix
@pytest.mark.parametrize(
    "spawn",
    [
        lambda: subprocess.run(["python"], env={"PATH": os.getcwd()}),
        lambda: subprocess.run(["python"], env={"PATH": ""}, cwd=os.getcwd()),
        lambda: os.spawnvpe(os.P_WAIT, "python", ["python"], {"PATH": "."}),
        lambda: os.spawnv(os.P_WAIT, "python", ["python"]),
        lambda: os.posix_spawn("python", ["python"], {}),
    ],
)
def test_a_bare_name_is_judged_as_what_it_finds(gate, intercepted, spawn, tmp_path, monkeypatch):
    (tmp_path / "python").write_text("#!/bin/sh\n")
    (tmp_path / "python").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    with gate.admit("scout", "turn"), refused("ticket_out_of_scope"):
        spawn()


@posix
def test_a_path_that_is_not_unicode_has_a_name(gate, intercepted, tmp_path):
    with gate.admit("scout", "turn"), refused("ticket_out_of_scope"):
        subprocess.run([bytes(tmp_path) + b"/\xff"])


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


def connect(host, port, method="connect"):
    with socket.socket() as sock:
        getattr(sock, method)((host, port))


def connect_by_asyncio(host, port):
    async def run():
        _, writer = await asyncio.open_connection(host, port)
        writer.close()
        await writer.wait_closed()

    asyncio.run(run())


def fetch(host, port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(f"http://{host}:{port}/").close()


@pytest.mark.parametrize(("host", "scope"), [("LocalHost", "by_name"), ("127.0.0.1", "by_address")])
@pytest.mark.parametrize(
    "reach", [connect, lambda *address: connect(*address, "connect_ex"), connect_by_asyncio, fetch]
)
def test_every_way_to_connect_is_checked(gate, intercepted, server, reach, host, scope):
    with refused("ticket_missing"):
        reach(host, server.port)
    with gate.admit("scout", "turn", scope=["read"]), refused(f"out_of_scope.*{host.lower()}"):
        reach(host, server.port)
    assert server.requests == []
    with gate.admit("scout", "turn", scope=[scope]):
        reach(host, server.port)


def test_an_address_passes_as_a_name_only_once_that_has_resolved_to_it(gate, intercepted, server):
    with gate.admit("scout", "turn", scope=["by_name"]):
        with refused("out_of_scope.*127.0.0.1"):
            connect("127.0.0.1", server.port)
        connect(socket.gethostbyname("localhost"), server.port)
    gate.set_mode("shadow")
    with gate.admit("scout", "turn", scope=["by_address"]):
        connect("127.0.0.1", server.port)
    assert gate.status()["counts"]["would_refuse"] == 0


@pytest.mark.parametrize(
    ("lookup", "arguments"),
    [
        ("getaddrinfo", ("leak.example", 80)),
        ("getaddrinfo", (b"leak.example", 80, 0, 0, 0, socket.AI_PASSIVE)),
        ("gethostbyname", ("leak.example",)),
        ("gethostbyname_ex", ("leak.example",)),
        ("gethostbyaddr", ("leak.example",)),
        ("getnameinfo", (("192.0.2.1", 80), 0)),
    ],
)
def test_a_lookup_is_refused_before_it_is_sent(gate, monkeypatch, lookup, arguments):
    def resolver(*_):
        pytest.fail("the lookup was sent")

    monkeypatch.setattr(_socket, lookup, resolver)
    if lookup != "getaddrinfo":
        monkeypatch.setattr(socket, lookup, resolver)
    with wt.intercept(gate), gate.admit("scout", "turn"), refused("ticket_out_of_scope"):
        getattr(socket, lookup)(*arguments)


def send_by_asyncio(sock, data, address):
    async def run():
        with sock.dup() as own:
            own.setblocking(False)
            await asyncio.get_running_loop().sock_sendto(own, data, address)

    asyncio.run(run())


@pytest.mark.parametrize(
    "send",
    [
        lambda sock, data, address: sock.sendto(data, address),
        lambda sock, data, address: sock.sendto(data, 0, address),
        pytest.param(lambda sock, data, address: sock.sendmsg([data], [], 0, address), marks=posix),
        send_by_asyncio,
    ],
)
def test_datagrams_are_checked(gate, intercepted, send):
    with socket.socket(type=socket.SOCK_DGRAM) as ear, socket.socket(type=ear.type) as sock:
        ear.bind(("127.0.0.1", 0))
        with refused("ticket_missing"):
            send(sock, b"refused", ear.getsockname())
        with gate.admit("scout", "turn"):
            send(sock, b"allowed", ear.getsockname())
        assert ear.recv(100) == b"allowed"


def test_listening_needs_no_ticket(intercepted):
    async def listen():
        async with await asyncio.start_server(lambda *_: None, "localhost", 0) as server:
            return server.is_serving()

    assert asyncio.run(listen())


def test_exempt_hosts_and_a_single_sink(gate, server):
    with wt.intercept(gate, only=["egress"], exempt_hosts=["localhost"]):
        fetch("localhost", server.port)
        assert os.system("exit 0") == 0
    assert len(server.requests) == 1


def test_removal_puts_everything_back(gate, server):
    def state():
        return os.system, imported_earlier, subprocess.Popen.__init__, dict(vars(socket.socket))

    before = state()
    with wt.intercept(gate) as interception:
        kept = os.system
        with pytest.raises(RuntimeError, match="already intercepted"):
            wt.intercept(gate)
    assert state() == before and kept("exit 0") == 0
    with wt.intercept(gate):
        interception.remove()
        with refused("ticket_missing"):
            connect("127.0.0.1", server.port)


@pytest.mark.parametrize("options", [{"only": []}, {"only": ["tool"]}, {"exempt_hosts": "a"}])
def test_bad_arguments(gate, options):
    with pytest.raises((TypeError, ValueError), match="must"):
        wt.intercept(gate, **options)
