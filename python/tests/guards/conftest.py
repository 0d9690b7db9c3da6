"""A gate, a loopback server and a family of processes, for the tests of guards."""

import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import workticket as wt

POLICY = {
    "ranks": ["crew"],
    "units": {"tokens": {"closes": ["model"]}, "posts": {"closes": ["post"], "each": 1}},
    "classes": {
        "think": {"model": ["small"]},
        "read": {"tool": ["read_*"], "store": ["*"], "post": ["*"]},
        "python": {"spawn": ["python*"]},
        "shell": {"spawn": ["sh", "cmd"]},
        "by_name": {"egress": ["localhost"]},
        "by_address": {"egress": ["127.0.0.1"]},
    },
    "rank": {"crew": {"grants": ["think", "read", "python", "shell", "by_name", "by_address"]}},
    "kind": {"turn": {"cap": {"tokens": 1000}}},
    "system": {"keeper": {"grants": ["python"], "essential": True}},
}


@pytest.fixture
def policy():
    return POLICY


@pytest.fixture
def gate(policy):
    with wt.Gate(policy) as gate:
        gate.enroll("scout", rank="crew", callsign="Wesley")
        gate.enroll("medic", rank="crew")
        yield gate


@pytest.fixture
def intercepted(gate):
    with wt.intercept(gate) as interception:
        yield interception


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.client_address, self.path))
        if self.path == "/away":
            self.reply(302, b"", location=f"http://127.0.0.1:{self.server.port}/secret")
        elif self.path == "/drip":
            self.reply(200, b"first", length=11)
            self.server.go_on.wait()
            self.wfile.write(b"second")
        else:
            self.reply(200, json.dumps({"id": "reply"}).encode())

    do_POST = do_GET

    def reply(self, status, body, length=None, **headers):
        self.send_response(status)
        headers |= {"content-length": length or len(body), "content-type": "application/json"}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.port, server.requests, server.go_on = server.server_port, [], threading.Event()
        server.handle_error = lambda *_: None  # refused clients hang up
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


MEMBER = """
import os, socket, subprocess, sys
port, how = sys.argv[1:]
if how != "alone":
    subprocess.Popen([sys.executable, __file__, port, "alone"], start_new_session=True)
if how != "orphaning":
    line = socket.create_connection(("127.0.0.1", int(port)))
    line.sendall(b"%10d" % os.getpid())
    while word := line.recv(1):
        line.sendall(word)
"""


class Family:
    """Processes that each keep a line open to the test, and exit when the test closes it."""

    def __init__(self, script, listener):
        self.script, self.listener, self.lines = script, listener, {}
        self.port = listener.getsockname()[1]

    def command(self, how="alone"):
        """`how` is "alone", "parent" (with one child) or "orphaning" (exits, leaving one)."""
        return [sys.executable, str(self.script), str(self.port), how]

    def meet(self, count=1):
        pids = set()
        for _ in range(count):
            line = self.listener.accept()[0]
            line.settimeout(60)
            pids.add(pid := int(line.recv(10)))
            self.lines[pid] = line
        return pids

    def answering(self):
        return {pid for pid, line in self.lines.items() if self._answers(line)}

    def await_end(self, pid):
        try:
            assert self.lines[pid].recv(1) == b""
        except ConnectionError:
            return

    def dismiss(self):
        for line in self.lines.values():
            line.close()

    @staticmethod
    def _answers(line):
        try:
            line.sendall(b"?")
            return line.recv(1) == b"?"
        except ConnectionError:
            return False


@pytest.fixture
def family(tmp_path):
    (script := tmp_path / "member.py").write_text(MEMBER)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        family = Family(script, listener)
        yield family
        family.dismiss()
