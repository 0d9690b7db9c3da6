use std::time::{Duration, Instant};
use std::{fs, thread};

use workticket_context::Requirement::{Optional, Required};
use workticket_context::{Context, Import};
use workticket_host::{Code, EventKind, Gate, Mode, Options, Policy, Request, Sink, Ticket};

use crate::desk::{Desk, TASK, admit, fails, gate};

fn may(ticket: &Ticket, tool: &str) -> bool {
    ticket.check(Sink::Tool, Some(tool)).is_ok()
}

fn specialist(gate: &Gate, task: &str) -> Result<Ticket, Option<Code>> {
    admit(gate, "specialist", "task_work", task).map_err(|error| error.code())
}

#[test]
fn a_specialist_reaches_only_the_read_only_tools() {
    let desk = Desk::with(Required);
    let request = Request {
        scope: Some(&["specialist"]),
        work_item: Some(TASK),
        ..Request::new("specialist", "task_work")
    };
    let ticket = desk.gate.admit(&request).unwrap();
    for prefix in ["", "mcp__codebase-memory__"] {
        for tool in
            ["search_graph", "query_graph", "trace_path", "get_code_snippet", "detect_changes"]
        {
            assert!(may(&ticket, &format!("{prefix}{tool}")));
        }
        for tool in [
            "index_repository",
            "delete_project",
            "manage_adr",
            "ingest_traces",
            "search_new",
            "read_file",
        ] {
            assert!(!may(&ticket, &format!("{prefix}{tool}")));
        }
    }
    assert!(!may(&desk.chief, "search_graph") && !may(&desk.steward, "search_graph"));
}

#[test]
fn a_change_needs_a_live_ticket_for_the_task_in_the_right_role() {
    let desk = Desk::new();
    let record = |ticket: &Ticket| desk.context.record(ticket, TASK, &desk.import("r1", None));
    let chief = |gate, task| admit(gate, "chief", "context_import", task).unwrap();
    let (foreign, closed) = (gate(Context::POLICY, Options::default()), chief(&desk.gate, TASK));
    closed.close().unwrap();

    fails(
        record(&desk.steward),
        "ticket_out_of_scope: this needs a live ticket for task \"fix/42\" in the scope chief",
    );
    fails(desk.context.brief(&desk.chief, TASK, &[]), "in the scope steward");
    fails(
        desk.context.cancel_task(&specialist(&desk.gate, TASK).unwrap(), TASK),
        "ticket_out_of_scope",
    );
    fails(record(&chief(&desk.gate, "another")), "ticket_out_of_scope");
    fails(
        record(&desk.gate.admit(&Request::new("chief", "task_work")).unwrap()),
        "ticket_out_of_scope",
    );
    fails(record(&chief(&foreign, TASK)), "ticket_unknown");
    fails(record(&closed), "ticket_expired");

    record(&desk.chief.delegate(&Request::new("chief", "context_import")).unwrap()).unwrap();
    desk.gate.stop(Some("chief"), "test").unwrap();
    fails(desk.close("runtime"), "ticket_revoked");
}

#[test]
fn neither_a_wildcard_class_nor_shadow_mode_makes_a_chief() {
    let wildcard = Context::POLICY.replace("spawn = [\"rg\"]", "store = [\"*\"]");
    let shadow = Options { mode: Mode::SHADOW, ..Options::default() };
    for gate in [gate(&wildcard, Options::default()), gate(Context::POLICY, shadow)] {
        let directory = tempfile::tempdir().unwrap();
        let context = Context::open(&gate, directory.path()).unwrap();
        let ticket = specialist(&gate, TASK).unwrap();
        ticket.check(Sink::Store, Some("context.task")).unwrap();
        fails(context.open_task(&ticket, TASK, "root"), "ticket_out_of_scope");
    }
}

#[test]
fn a_policy_that_could_not_withhold_the_graph_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let open = |gate| Context::open(&gate, directory.path()).map(drop);
    fails(
        open(Gate::new(Policy::embedded(), Options::default()).unwrap()),
        "has no class \"chief\"",
    );
    let broad = Context::POLICY.replace("\"list_files\"", "\"search_*\"");
    fails(open(gate(&broad, Options::default())), "\"inspect\" also opens the tool search_graph");
}

#[test]
fn a_reload_cannot_reopen_the_graph() {
    let desk = Desk::new();
    let reload = |from, to| {
        let policy = Policy::parse(&Context::POLICY.replace(from, to)).unwrap();
        desk.gate.reload(policy).map_err(Into::into)
    };
    fails(reload("\"list_files\"", "\"*\""), "\"inspect\" also opens the tool search_graph");
    fails(reload("classes.specialist", "classes.graph"), "has no class \"specialist\"");
    fails(reload("kind.context_import", "kind.import"), "has no kind \"context_import\"");
    assert_eq!(desk.gate.policy_text().unwrap(), Context::POLICY);
    reload("list_files", "write_file").unwrap();
}

#[test]
fn a_watch_notices_drift_with_no_call_from_the_host() {
    let mut desk = Desk::with(Required);
    let live = specialist(&desk.gate, TASK).unwrap();
    desk.context.watch(Duration::from_millis(1)).unwrap();
    desk.set_stale(true);
    let start = Instant::now();
    while may(&live, "search_graph") {
        assert!(start.elapsed() < Duration::from_secs(300), "the graph is still open");
        thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(specialist(&desk.gate, TASK).unwrap_err(), Some(Code::WorkItemBlocked));
}

#[test]
fn a_stale_optional_provider_takes_only_the_graph_tools_from_that_tasks_tickets() {
    let desk = Desk::with(Optional);
    let [live, elsewhere] = [TASK, "another"].map(|task| specialist(&desk.gate, task).unwrap());
    desk.set_stale(true);
    assert!(may(&live, "search_graph"), "a check reads the published verdict, not the disk");
    desk.doctor();

    for ticket in [&live, &specialist(&desk.gate, TASK).unwrap()] {
        assert!(!may(ticket, "search_graph") && may(ticket, "read_file"));
    }
    assert!(may(&elsewhere, "search_graph"));
    desk.set_stale(false);
    desk.doctor();
    assert!(may(&specialist(&desk.gate, TASK).unwrap(), "search_graph"));
}

#[test]
fn a_stale_required_provider_denies_all_new_work_but_its_replacement() {
    let mut desk = Desk::with(Required);
    let live = specialist(&desk.gate, TASK).unwrap();
    desk.fixture.git("repo", "commit -q --allow-empty -m next");
    desk.doctor();
    assert!(!may(&live, "search_graph") && may(&live, "read_file"));
    assert_eq!(specialist(&desk.gate, TASK).unwrap_err(), Some(Code::WorkItemBlocked));
    let sideways = admit(&desk.gate, "specialist", "context_import", TASK).unwrap_err();
    assert_eq!(sideways.code(), Some(Code::AgencyInsufficient));

    desk.fixture.describe("repo");
    desk.fixture.put("receipt.json", &desk.fixture.receipt.to_string());
    let ticket = admit(&desk.gate, "chief", "context_import", TASK).unwrap();
    let import = Import { requirement: Required, ..desk.import("r2", Some("r1")) };
    desk.context.record(&ticket, TASK, &import).unwrap();
    assert!(may(&specialist(&desk.gate, TASK).unwrap(), "search_graph"));
}

#[test]
fn a_new_gate_blocks_what_the_last_one_did_and_a_task_that_it_cannot_read() {
    let desk = Desk::with(Required);
    let after_restart = || {
        let gate = gate(Context::POLICY, Options::default());
        Context::open(&gate, &desk.fixture.base.join("ledger")).unwrap();
        specialist(&gate, TASK).err()
    };
    assert_eq!(after_restart(), None);
    desk.set_stale(true);
    assert_eq!(after_restart(), Some(Some(Code::WorkItemBlocked)));
    desk.context.cancel_task(&desk.chief, TASK).unwrap();
    assert_eq!(after_restart(), None);
    fs::write(desk.stored("task.json"), "").unwrap();
    assert_eq!(after_restart(), Some(Some(Code::WorkItemBlocked)));
}

#[test]
fn imports_and_changes_of_verdict_go_into_the_record() {
    let desk = Desk::with(Optional);
    for stale in [false, true, true, false] {
        desk.set_stale(stale);
        desk.doctor();
    }
    let notes =
        desk.gate.events(0).unwrap().into_iter().filter(|event| event.event == EventKind::Note);
    let notes = Vec::from_iter(notes.skip(2).map(|note| {
        assert_eq!(note.work_item.as_deref(), Some(TASK));
        format!("{}: {}", note.name.unwrap(), note.detail.unwrap())
    }));
    let (sha256, ticket) = (desk.import("r1", None).receipt_sha256, desk.chief.id());
    assert_eq!(
        notes,
        [
            &format!(
                "context.receipt: optional receipt r1 imported, sha256 {sha256}, by chief with ticket {ticket}"
            ),
            "context.verdict: optional receipt r1 is healthy and fresh",
            "context.verdict: optional receipt r1 is healthy and stale (mismatch)",
            "context.verdict: optional receipt r1 is healthy and fresh",
        ]
    );
}
