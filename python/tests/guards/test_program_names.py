"""The name under which the interception checks a program."""

import os
import subprocess
import sys

import pytest

import workticket as wt

windows = pytest.mark.skipif(sys.platform != "win32", reason="Windows only")
posix = pytest.mark.skipif(sys.platform == "win32", reason="POSIX only")


def refused(code):
    return pytest.raises(wt.Refused, match=code)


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
def test_a_step_up_from_a_link_is_judged_as_where_it_leads(gate, intercepted, tmp_path):
    route = os.path.relpath(sys.executable, tmp_path / "link")
    (deep := tmp_path.joinpath(*"d" * route.count(".."))).mkdir(parents=True)
    (tmp_path / "link").symlink_to(deep)
    with gate.admit("scout", "turn"), refused("ticket_out_of_scope") as raised:
        subprocess.run([tmp_path / "link" / route])
    assert raised.value.args[2].startswith(str(tmp_path))


@posix
def test_a_hard_link_to_a_program_on_the_path_is_not_on_it(
    gate, intercepted, tmp_path, monkeypatch
):
    (folder := tmp_path / "bin").mkdir()
    (folder / "python9").touch(0o755)
    os.link(folder / "python9", tmp_path / "python9")
    monkeypatch.setenv("PATH", str(folder))
    with gate.admit("scout", "turn"), refused("ticket_out_of_scope"):
        subprocess.run([tmp_path / "python9"])


@posix
def test_the_working_directory_is_never_part_of_the_path(gate, intercepted, tmp_path, monkeypatch):
    (tmp_path / "python9").touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.pathsep + os.environ["PATH"])
    with gate.admit("scout", "turn"), refused("ticket_out_of_scope"):
        subprocess.run(["python9"])


@windows
@pytest.mark.parametrize(
    "spawn",
    [
        lambda: subprocess.run(["python9"]),
        lambda: subprocess.run("python9 -V", cwd=sys.prefix),
        lambda: subprocess.run([r".\python9.exe"]),
        lambda: subprocess.run(["cmd"], executable="python9.exe"),
        lambda: subprocess.run([r".\python.exe"], cwd=os.path.dirname(sys.executable)),
        lambda: subprocess.run(b"cmd python9.exe"),
        lambda: subprocess.run("cmd\N{NO-BREAK SPACE}python9.exe"),
        lambda: os.spawnv(os.P_WAIT, "python9", ["python9"]),
        lambda: os.startfile("python9"),
    ],
)
def test_windows_looks_in_the_working_directory(gate, intercepted, spawn, tmp_path, monkeypatch):
    for name in ("python9.exe", "python.exe"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    with gate.admit("scout", "turn"), refused("ticket_out_of_scope"):
        spawn()


def test_a_program_on_the_path_has_its_bare_name(gate, intercepted, tmp_path, monkeypatch):
    (program := tmp_path / ("Tool.exe" if sys.platform == "win32" else "tool")).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for spelling in ("tool", program, f"./{program.name}"):
        with refused("spawn 'tool'"):
            subprocess.run([spelling])
