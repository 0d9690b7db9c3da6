"""What every command shares: usage, exit codes and safe output."""

import os
import subprocess
import sys

from workticket.cli import main
from workticket.cli._text import printable


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.startswith("workticket ")


def test_no_command_prints_usage(capsys):
    assert main([]) == 2
    assert "usage: workticket" in capsys.readouterr().err


def test_bad_usage_is_echoed_without_control_characters(capsys):
    assert main(["--\x1b[2J"]) == 2
    assert "--\\x1b[2J" in capsys.readouterr().err


def test_printable_keeps_text_and_spells_out_the_rest():
    assert printable("Jürgen 日本 C:\\dir") == "Jürgen 日本 C:\\dir"
    assert printable("a\nb\x1b[31m\x9b\u202e\udcff") == "a\\nb\\x1b[31m\\x9b\\u202e\\udcff"


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "workticket", "--version"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
