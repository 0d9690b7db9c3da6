use std::{fs, thread};

use serde_json::{Value, json};
use workticket_context::Requirement::{Optional, Required};
use workticket_context::{Digest, Import, Profile};

use crate::desk::{Desk, TASK, admit, fails};

const COPY: &str = "results/codebase-memory-receipt-r1.json";

fn keys(json: &Value) -> String {
    let mut keys = Vec::from_iter(json.as_object().unwrap().keys().cloned());
    keys.sort();
    keys.join(" ")
}

/// Gives an edited record the hash of its new content.
fn reseal(record: &mut Value) {
    record.as_object_mut().unwrap().remove("record_sha256");
    record.sort_all_objects();
    record["record_sha256"] = json!(Digest::of(record.to_string().as_bytes()));
}

#[test]
fn an_import_is_a_private_exact_copy_under_a_self_hashed_record() {
    let desk = Desk::new();
    desk.set_stale(true);
    let imported = desk.record(desk.import("r1", None)).unwrap();
    assert_eq!(imported["report"]["freshness"], "stale");
    assert_eq!(fs::read(desk.stored(COPY)).unwrap(), fs::read(&desk.receipt).unwrap());
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&desk.stored(COPY).metadata().unwrap()) & 0o777,
        0o600
    );

    let mut record = imported["record"].clone();
    assert_eq!(
        keys(&record),
        "branch close_qualifying degraded edges freshness_profile graph_artifact_sha256 head_sha \
         indexed_file_count indexed_scope integrity_version nodes project_name project_root \
         provider provider_health_evidence_category query_evidence_category receipt_id \
         receipt_path receipt_schema receipt_sha256 receipt_size_bytes record_sha256 \
         record_version recorded_at recorded_by_session_id refresh_authority requirement \
         skipped_count source_path source_set_id store_db_sha256 supersedes_receipt_id \
         technical_verdict_authority tool_binary_sha256 tool_version"
    );
    assert_eq!(record["refresh_authority"], "external_unverified");
    reseal(&mut record);
    assert_eq!(record, imported["record"]);
}

#[test]
fn a_refused_import_leaves_nothing() {
    let desk = Desk::new();
    let good = desk.import("r1", None);
    let other = desk.fixture.base.join("bench/rg.json");
    let other_hash = Digest::of(&fs::read(&other).unwrap());
    #[cfg(unix)]
    let dotted = desk.fixture.base.join("bench/../receipt.json");
    for (import, words) in [
        (Import { receipt_sha256: other_hash, ..good }, "does not have the SHA-256"),
        (Import { receipt: &other, receipt_sha256: other_hash, ..good }, "schema is missing"),
        #[cfg(unix)]
        (Import { receipt: &dotted, ..good }, "give the real path"),
        (Import { receipt_id: "../r1", ..good }, "ASCII letters"),
        (Import { session_id: "child", ..good }, "bound to another session"),
        (Import { supersedes_receipt_id: Some("r0"), ..good }, "has no receipt"),
        (
            Import { requirement: Required, freshness_profile: Profile::ReceiptOnly, ..good },
            "could never be fresh",
        ),
    ] {
        fails(desk.record(import), words);
    }
    assert!(!desk.stored("results").exists() && desk.doctor().context_providers.is_empty());
}

#[test]
fn only_an_open_task_with_an_approved_plan_takes_a_receipt() {
    let desk = Desk::new();
    let (context, ticket) = (&desk.context, admit(&desk.gate, "chief", "task_work", "..").unwrap());
    let record = || context.record(&ticket, "..", &desk.import("r1", None));
    fails(record(), "open it first");
    context.open_task(&ticket, "..", "root").unwrap();
    fails(record(), "approve the plan");
    context.approve_plan(&ticket, "..").unwrap();
    context.cancel_task(&ticket, "..").unwrap();
    fails(record(), "is cancelled");
    fails(context.open_task(&ticket, "..", "root"), "is cancelled");
}

#[test]
fn a_replacement_names_the_active_receipt_and_only_one_of_a_race_wins() {
    let desk = Desk::with(Optional);
    fails(desk.record(desk.import("r2", None)), "receipt r1 is active");
    fails(desk.record(desk.import("R1", Some("r1"))), "already has a receipt");

    let desk = &desk;
    let winners = thread::scope(|scope| {
        let racers =
            ["a", "b", "c"].map(|id| scope.spawn(move || desk.record(desk.import(id, Some("r1")))));
        Vec::from_iter(racers.into_iter().filter_map(|racer| racer.join().unwrap().ok()))
    });
    assert_eq!(winners.len(), 1);
    assert_eq!(winners[0]["record"]["receipt_id"], desk.doctor().context_providers[0].receipt_id);
    assert!(desk.stored(COPY).exists());
}

#[test]
fn a_copy_left_by_a_crash_is_adopted_if_equal_and_never_overwritten() {
    let desk = Desk::new();
    fs::create_dir(desk.stored("results")).unwrap();
    fs::write(desk.stored(COPY), "other").unwrap();
    fails(desk.record(desk.import("r1", None)), "already has other content");
    fs::copy(&desk.receipt, desk.stored(COPY)).unwrap();
    desk.record(desk.import("r1", None)).unwrap();
}

#[test]
fn damage_to_any_stored_file_is_an_error_even_for_a_superseded_optional_receipt() {
    let desk = Desk::with(Optional);
    desk.benchmark("b1", "r1").unwrap();
    desk.record(desk.import("r2", Some("r1"))).unwrap();
    desk.brief().unwrap();
    let results = fs::read_dir(desk.stored("results")).unwrap().map(|entry| entry.unwrap().path());
    let files = Vec::from_iter(results.chain([desk.stored("task.json")]));
    assert_eq!(files.len(), 7);
    for path in files {
        let text = fs::read_to_string(&path).unwrap();
        for damaged in [Some(text.replacen('e', "E", 1)), Some(format!("{text}x")), None] {
            damaged.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
            let checkup = desk.doctor();
            assert_eq!((checkup.errors.len(), checkup.context_providers.len()), (1, 0), "{path:?}");
            fails(desk.close("runtime"), "restore the task's directory");
            fails(desk.brief(), "restore the task's directory");
            fails(desk.record(desk.import("r3", Some("r2"))), "restore the task's directory");
        }
        fs::write(&path, text).unwrap();
    }
    desk.close("runtime").unwrap();
}

#[test]
fn a_rehashed_record_must_still_agree_with_its_receipt_and_its_chain() {
    let desk = Desk::with(Optional);
    desk.benchmark("b1", "r1").unwrap();
    let history: Value =
        serde_json::from_slice(&fs::read(desk.stored("task.json")).unwrap()).unwrap();
    for (list, key, value, words) in [
        ("context_provider_receipts", "close_qualifying", json!(true), "disagrees with its record"),
        ("context_provider_receipts", "nodes", json!(1), "disagrees with its record"),
        ("context_provider_receipts", "supersedes_receipt_id", json!("r0"), "does not follow"),
        (
            "context_provider_receipts",
            "receipt_path",
            json!("../../receipt.json"),
            "is not the recorded file",
        ),
        ("benchmarks", "recorded_at", json!("2020-01-01T00:00:00Z"), "that its runs do not give"),
    ] {
        let mut edited = history.clone();
        edited[list][0][key] = value;
        reseal(&mut edited[list][0]);
        reseal(&mut edited);
        fs::write(desk.stored("task.json"), edited.to_string()).unwrap();
        fails(desk.close("runtime"), words);
    }
}

#[test]
fn an_optional_provider_warns_and_fails_open() {
    let desk = Desk::with(Optional);
    desk.set_stale(true);
    let checkup = desk.doctor();
    assert_eq!((checkup.errors.len(), checkup.warnings.len()), (0, 1));

    let brief = desk.brief().unwrap();
    let binding = &brief["context_provider_bindings"][0];
    assert_eq!(
        keys(binding),
        "authority_boundary close_qualifying freshness freshness_findings freshness_profile \
         health_findings provider provider_health query_evidence_category receipt_id \
         receipt_sha256 requirement source_set_id technical_verdict_authority"
    );
    assert_eq!([&binding["freshness"], &binding["technical_verdict_authority"]], ["stale", "none"]);
    assert_eq!(desk.close("compile").unwrap()["state"], "done");
}

#[test]
fn a_required_provider_fails_doctor_brief_and_close_until_it_recovers() {
    let desk = Desk::with(Required);
    desk.set_stale(true);
    assert_eq!(desk.doctor().errors[0].task_id, TASK);
    fails(desk.brief(), "required receipt r1 is healthy and stale (mismatch)");
    fails(desk.close("runtime"), "required receipt r1 is healthy and stale (mismatch)");
    desk.set_stale(false);
    desk.brief().unwrap();
    desk.close("runtime").unwrap();
}

#[test]
fn a_finished_task_gets_integrity_checks_only() {
    let desk = Desk::with(Required);
    desk.close("runtime").unwrap();
    fs::remove_dir_all(desk.fixture.base.join("provider")).unwrap();
    let checkup = desk.doctor();
    assert!(checkup.errors.is_empty() && checkup.warnings.is_empty());
    assert_eq!(
        checkup.context_providers[0].report.verdict(),
        "historical_not_rechecked and historical_not_rechecked"
    );
    fs::write(desk.stored(COPY), "{}").unwrap();
    assert_eq!(desk.doctor().errors.len(), 1);
}

#[test]
fn nothing_from_the_provider_qualifies_a_close() {
    let desk = Desk::with(Required);
    desk.brief().unwrap();
    desk.benchmark("b1", "r1").unwrap();
    fails(desk.context.close_task(&desk.chief, TASK, &[]), "never qualify a close");
    fails(desk.close("engineering_inference"), "never qualify a close");
    fails(desk.close("system_evidence"), "never qualify a close");
}

#[test]
fn a_later_import_invalidates_the_brief() {
    let desk = Desk::with(Optional);
    desk.brief().unwrap();
    desk.record(desk.import("r2", Some("r1"))).unwrap();
    assert_eq!(desk.doctor().errors.len(), 1);
    fails(desk.close("runtime"), "record a new brief");
    desk.brief().unwrap();
    desk.close("runtime").unwrap();
}

#[test]
fn a_benchmark_must_match_the_active_receipt_and_todays_verdict() {
    let desk = Desk::with(Optional);
    fails(desk.benchmark("b1", "r0"), "is not the active receipt");
    desk.set_stale(true);
    fails(desk.benchmark("b1", "r1"), "says fresh, but receipt r1 is now stale");
    desk.set_stale(false);

    let recorded = desk.benchmark("b1", "r1").unwrap();
    assert_eq!(recorded["summary"]["pair_count"], 1);
    assert_eq!(recorded["record"]["close_qualifying"], false);
    fails(desk.benchmark("b1", "r1"), "already has a benchmark");

    desk.fixture.put("clients/claude.json", "{}");
    fails(desk.benchmark("b2", "r1"), "queried the graph, but receipt r1 is now degraded");
    desk.record(Import {
        freshness_profile: Profile::ReceiptOnly,
        ..desk.import("r2", Some("r1"))
    })
    .unwrap();
    fails(desk.benchmark("b2", "r2"), "freshness profile of run");
    desk.fixture.put("receipt.json", &desk.fixture.receipt.to_string());
    desk.record(desk.import("r3", Some("r2"))).unwrap();
    fails(desk.benchmark("b2", "r3"), "provider_receipt_sha256 of run");
}
