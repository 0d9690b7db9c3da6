"""The Python API and the command line of context receipts. The rules are tested in Rust."""

import csv
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import workticket as wt
from workticket import context
from workticket.cli import main

DATA = Path(__file__).parents[2] / "context/tests/data"
GIT = "codebase-memory-git-v1"


def make(directory, *options):
    subprocess.run(
        [sys.executable, DATA / "make_context_fixture.py", directory, *options], check=True
    )
    return directory.resolve()


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def make_stale(fixture):
    (fixture / "repo/src/draft.py").write_text("draft = 2\n")


@pytest.fixture
def fixture(tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path))
    return Path.cwd()


@pytest.fixture
def cli(capsys):
    """Run ``workticket context``, require an exit code, and return what it printed."""

    def run(words, *more, code=0):
        status = main(["context", *words.split(), *map(str, more)])
        out, err = capsys.readouterr()
        assert status == code, out + err
        return json.loads(out) if "--json" in words else out + err

    return run


@pytest.fixture
def record(fixture, cli):
    """Open the task T, and return a function that imports the fixture's receipt into it."""
    cli("open --task T --session-id root")
    cli("approve-plan --task T")
    return lambda words, code=0: cli(
        f"record --task T --provider codebase-memory --receipt receipt.json --session-id root "
        f"--receipt-sha256 {sha256('receipt.json').upper()} --freshness-profile {GIT} {words}",
        code=code,
    )


@pytest.fixture
def gate():
    with wt.Gate(context.policy()) as gate:
        gate.enroll("ada", rank="chief")
        gate.enroll("sam", rank="crew", grants=["specialist", "inspect"])
        yield gate


@pytest.mark.parametrize("drift", ["none", "edit-indexed", "binary-missing"])
def test_evaluate_prints_both_verdicts_and_succeeds_only_if_both_are_good(tmp_path, cli, drift):
    rows = csv.DictReader((DATA / "context-findings.csv").read_text().splitlines())
    row = next(row for row in rows if row["drift"] == drift)
    receipt = make(tmp_path, "--drift", drift) / "receipt.json"
    report = cli(f"evaluate --freshness-profile {GIT} --json", receipt, code=int(drift != "none"))
    assert report["provider_health"] == row["provider_health"]
    assert report["freshness"] == row["freshness"]


def test_inherited_git_variables_are_ignored(fixture, monkeypatch):
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_TRACE"):
        monkeypatch.setenv(name, str(fixture / "elsewhere"))
    assert context.evaluate("receipt.json", freshness_profile=GIT)["freshness"] == "fresh"
    assert not (fixture / "elsewhere").exists()


def test_without_git_freshness_is_unverifiable(fixture, monkeypatch):
    monkeypatch.setenv("PATH", str(fixture / "nothing"))
    report = context.evaluate("receipt.json", freshness_profile=GIT)
    assert [finding["code"] for finding in report["freshness_findings"]] == ["git_unavailable"]
    assert report["freshness"] == "unverifiable"


def test_the_terminal_gets_a_short_report_with_escapes_spelled_out(tmp_path, cli):
    receipt = make(tmp_path, "--files", "13") / "receipt.json"
    for source in (tmp_path / "repo/src/p000").iterdir():
        source.write_text("edited\n")
    content = json.loads(receipt.read_text())
    content["tool"]["binary"]["path"] += "\x1b[2J"
    receipt.write_text(json.dumps(content))
    text = cli(f"evaluate --freshness-profile {GIT}", receipt, code=1)
    assert "\\x1b[2J" in text and "\x1b" not in text
    assert "  mismatch: 2 more, which --json lists" in text


def test_bad_input_is_one_line_and_exit_code_2(fixture, cli):
    Path("bom.json").write_text(Path("receipt.json").read_text(), encoding="utf-8-sig")
    assert "bom.json: starts with a byte order mark" in cli("evaluate bom.json", code=2)
    assert "nothing.json" in cli("evaluate nothing.json", code=2)
    assert "give --dir" in cli("doctor --dir mistyped", code=2)
    assert "unknown key" in cli("benchmark-validate --record receipt.json", code=2)
    with pytest.raises(FileNotFoundError):
        context.evaluate("nothing.json")
    with pytest.raises(ValueError, match="is not one of: receipt-only"):
        context.evaluate("receipt.json", freshness_profile="git")


def test_a_task_from_a_required_receipt_to_its_close(fixture, cli, record):
    assert record("--receipt-id r1 --requirement required --json")["report"]["freshness"] == "fresh"
    assert cli("brief --task T --dissent unsure --json")["dissent"] == ["unsure"]
    make_stale(fixture)
    assert "error: task T: required receipt r1 is healthy and stale" in cli("doctor", code=1)
    assert "stale" in cli("brief --task T", code=1)
    assert "stale" in cli("close --task T --evidence runtime pytest", code=1)

    assert "r1 is active" in record("--receipt-id r2", code=1)
    assert "freshness: stale" in record("--receipt-id r2 --supersedes-receipt-id r1")
    cli("brief --task T")
    assert len(cli("doctor --task T --json")["warnings"]) == 1
    assert "never qualify" in cli("close --task T --evidence engineering_inference graph", code=1)
    assert cli("close --task T --evidence runtime pytest --json")["state"] == "done"
    assert "is done" in cli("cancel --task T", code=1)
    assert "historical_not_rechecked" in cli("doctor")


def test_tasks_kept_inside_the_repository_do_not_change_its_status(fixture, cli):
    cli("open --task T --session-id root --dir repo/src/tasks")
    cli(f"evaluate receipt.json --freshness-profile {GIT}")


def test_benchmarks_are_validated_and_recorded(cli, record):
    record("--receipt-id r1")
    files = ["bench/rg.json", "bench/graph.json"]
    both = " ".join(f"--record {file}" for file in files)
    assert cli(f"benchmark-validate --record {files[0]} --json")["run_ids"] == [
        "find-value.rg_open"
    ]
    assert cli(f"benchmark-validate {both} --json")["summary"]["pair_count"] == 1

    words = f"benchmark-record --task T --benchmark-id b1 --receipt-id r1 --session-id root {both}"
    hashes = [f"--record-sha256={sha256(file)}" for file in files]
    assert "one --record-sha256 for each" in cli(words, hashes[0], code=2)
    assert "does not have the SHA-256" in cli(words, *reversed(hashes), code=2)
    summary = cli(f"{words} --json", *hashes)["summary"]
    assert summary == context.summarize_runs(files, generated_at=summary["generated_at"])


def test_the_printed_policy_loads(tmp_path, cli):
    (tmp_path / "policy.toml").write_text(cli("policy"))
    with wt.Gate(tmp_path / "policy.toml") as gate:
        assert context.Context(gate, tmp_path / "tasks").doctor()["errors"] == []


def test_no_reload_lets_another_class_open_the_graph(tmp_path, gate):
    context.Context(gate, tmp_path)
    policy = context.policy()
    policy["classes"]["inspect"]["tool"] = ["*"]
    with pytest.raises(wt.PolicyError, match="also opens the tool search_graph"):
        gate.reload(policy)


def test_a_change_needs_the_current_ticket_or_a_given_one(tmp_path, gate):
    tasks = context.Context(gate, tmp_path)
    with pytest.raises(wt.Refused, match="ticket_missing"):
        tasks.open_task("T", session_id="root")
    with gate.admit("sam", "task_work", work_item="T"):
        with pytest.raises(wt.Refused, match="in the scope chief") as refusal:
            tasks.open_task("T", session_id="root")
        assert refusal.value.code == "ticket_out_of_scope"
        chief = gate.admit("ada", "task_work", work_item="T", parent=None)
        assert tasks.open_task("T", session_id="root", ticket=chief)["state"] == "open"
    with pytest.raises(TypeError, match="ticket must be a Ticket"):
        tasks.approve_plan("T", ticket="chief")
    with pytest.raises(context.Blocked, match="approve the plan"):
        tasks.close_task("T", evidence=[("runtime", "pytest")], ticket=chief)
    (tmp_path / "task-T/task.json").write_text("{}")
    with pytest.raises(context.Damaged):
        tasks.approve_plan("T", ticket=chief)


def test_a_hosts_gate_learns_of_the_command_lines_import_from_its_doctor(fixture, record, gate):
    tasks = context.Context(gate, ".workticket/context", check=False)
    ticket = gate.admit("sam", "task_work", work_item="T")
    make_stale(fixture)
    record("--receipt-id r1 --requirement required")
    assert ticket.allows("tool", "search_graph")

    tasks.doctor()
    assert not ticket.allows("tool", "search_graph")
    assert gate.decide("sam", "task_work", work_item="T").code == "work_item_blocked"
    assert gate.decide("ada", "context_import", work_item="T")


def test_commands_take_turns_and_leave_their_imports_in_the_record(record):
    record("--receipt-id r1")
    command = [sys.executable, "-m", "workticket", "context", "brief", "--task", "T"]
    env = {**os.environ, "PYTHONPATH": str(Path(wt.__file__).parents[1])}
    briefs = [subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [brief.wait() for brief in briefs] == [0, 0, 0]

    notes = list(wt.StoreReader(".workticket/context/record").events(events=["note"]))
    assert [note["name"] for note in notes].count("context.brief") == 3
    assert any(sha256("receipt.json") in note["detail"] for note in notes)
