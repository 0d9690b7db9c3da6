use std::fs;

use serde_json::{Value, json};
use workticket_context::{Digest, Error, Run, Summary};

use crate::fixture::{data, edited, pointers, without};

fn load(name: &str) -> Value {
    serde_json::from_slice(&fs::read(data(name)).unwrap()).unwrap()
}

/// The baseline and the graph arm of one pair.
fn pair() -> [Value; 2] {
    serde_json::from_value(load("context-summary-inputs.json")).unwrap()
}

fn parse(record: &Value) -> Result<Run, Error> {
    Run::parse(record.to_string().as_bytes())
}

fn summarize(records: &[Value]) -> Result<Value, Error> {
    let runs = Vec::from_iter(records.iter().map(|record| parse(record).unwrap()));
    Summary::new(&runs, "2026-01-01T00:00:00Z").map(|summary| json!(summary))
}

/// Applies edits written as `field=json`, where a bare name is a metric.
fn with(record: &Value, edits: &str) -> Value {
    edits.split(' ').fold(record.clone(), |record, edit| {
        let (field, value) = edit.split_once('=').unwrap();
        let value = serde_json::from_str(value).unwrap_or_else(|_| json!(value));
        if field.starts_with('/') {
            return edited(&record, &[(field, value)]);
        }
        let (source, reason) = if value.is_null() { ("unavailable", "lost") } else { ("log", "") };
        let entry = json!({"value": value, "source": source, "missing_reason": reason});
        edited(&record, &[(&format!("/metrics/{field}"), entry)])
    })
}

#[test]
fn the_summary_equals_the_reference_in_either_order() {
    let [baseline, graph] = pair();
    let summary = summarize(&[baseline.clone(), graph.clone()]).unwrap();
    let disclaimer = ("/interpretation_boundary", summary["interpretation_boundary"].clone());
    assert_eq!(summary, edited(&load("context-summary.json"), &[disclaimer]));
    assert_eq!(summary, summarize(&[graph, baseline]).unwrap());
}

#[test]
fn every_field_is_mandatory_and_typed_and_no_other_is_allowed() {
    for record in pair() {
        for pointer in pointers(&record, "").into_iter().chain([String::new()]) {
            let mut wrong = vec![json!(-1), json!(" "), json!([]), json!(false)];
            if let Some(Value::Object(object)) = record.pointer(&pointer) {
                wrong
                    .push(object.clone().into_iter().chain([("extra".into(), json!(1))]).collect());
            }
            let wrong = wrong.into_iter().map(|value| edited(&record, &[(&pointer, value)]));
            for bad in wrong.chain(without(&record, &pointer)) {
                assert!(parse(&bad).is_err(), "{pointer}");
            }
        }
    }
}

#[test]
fn each_cross_field_rule_is_enforced() {
    const UNQUERIED: &str = "/trace/graph_query_calls=0 checked_graph_results=0 \
        stale_graph_results=0 uncheckable_graph_results=0";
    let [baseline, graph] = pair();
    let stale =
        with(&graph, &format!("{UNQUERIED} /freshness/status=stale /freshness/mismatch_count=1"));
    parse(&stale).unwrap();
    parse(&with(&stale, "fallback_episodes=0 fallback_tool_calls=0 /run_status=timeout")).unwrap();
    for (record, edits, message) in [
        (&graph, "/ended_at=2026-01-01T00:30:00+01:00", "must not precede started_at"),
        (&graph, "/run_id=a/b", "letters, digits or"),
        (&graph, "/controls/model_label=a\nb", "one line"),
        (&graph, "/freshness/profile=receipt-only", "to be fresh"),
        (&graph, "/freshness/mismatch_count=1", "to be fresh"),
        (&stale, "/freshness/mismatch_count=0", "to be stale"),
        (&stale, "/freshness/status=historical_not_rechecked", "fresh, stale or unverifiable"),
        (&graph, "/trace/mutating_provider_calls=1", "mutating_provider_calls must be 0"),
        (&graph, "/trace/event_count=5", "must cover all 6 calls"),
        (&graph, "/trace/rg_calls=18446744073709551615", "must cover all"),
        (&graph, "time_to_final_answer_ms=1850", "must not exceed time_to_final_answer_ms"),
        (&graph, "first_relevant_rank=3", "wrong_paths_before_first_relevant + 1"),
        (&graph, "input_tokens=1.0", "must be an integer"),
        (&graph, "stale_graph_results=8", "must not exceed checked_graph_results"),
        (&graph, "fallback_episodes=3", "must not exceed fallback_tool_calls"),
        (&graph, "fallback_tool_calls=4", "must not exceed rg_calls + open_calls"),
        (&graph, "fallback_episodes=0", "must be 0 with no fallback_episodes"),
        (&baseline, "/trace/graph_query_calls=1", "baseline must have no graph_query_calls"),
        (&baseline, "checked_graph_results=0", "must be null, not_applicable"),
        (&baseline, "checked_graph_results=null", "must be null, not_applicable"),
        (&graph, "uncheckable_graph_results=null", "graph arm must measure"),
        (&graph, "/freshness/status=unverifiable", "must not be queried"),
        (&stale, "uncheckable_graph_results=1", "must be 0 with no graph_query_calls"),
        (&stale, "fallback_episodes=0 fallback_tool_calls=0", "must have fallback_episodes"),
        (&graph, "time_to_first_relevant_ms=null", "matched run must measure"),
        (&graph, "first_relevant_rank=null", "matched run must measure"),
        (&graph, "wrong_paths_before_first_relevant=null", "matched run must measure"),
        (&baseline, "/trace/open_calls=0", "matched run must have open_calls"),
        (&graph, "time_to_final_answer_ms=null", "completed run must measure"),
        (&baseline, "/trace/rg_calls=0", "must have graph_query_calls or rg_calls"),
        (&graph, "/metrics/output_tokens/value=0", "must be null when its source is unavailable"),
        (&graph, "/metrics/output_tokens/source=log", "source must be \"unavailable\""),
        (&graph, "/metrics/input_tokens/missing_reason=lost", "missing_reason must be \"\""),
    ] {
        let found = parse(&with(record, edits)).expect_err(edits).to_string();
        assert!(found.contains(message), "{edits}: {found}");
    }
}

#[test]
fn runs_must_form_whole_pairs_under_the_same_controls() {
    let [baseline, graph] = pair();
    let error = |records: &[Value]| summarize(records).unwrap_err().to_string();
    assert!(error(&[]).contains("1 to 1000"));
    assert!(error(&[graph.clone(), graph.clone()]).contains("two records have the run_id"));
    assert!(error(&[graph.clone(), with(&graph, "/run_id=b")]).contains("needs one rg_open"));
    assert!(error(&[baseline.clone(), with(&graph, "/case_pair_id=b")]).contains("needs one"));

    let others = ["/case_id", "/case_order", "/navigation_oracle/oracle_id"].map(String::from);
    for pointer in pointers(&graph["controls"], "/controls").iter().chain(&others) {
        let numeric = graph.pointer(pointer).unwrap().is_number();
        let other = if numeric { json!(7) } else { json!(Digest::of(b"other")) };
        let summary = summarize(&[baseline.clone(), edited(&graph, &[(pointer, other)])]);
        match pointer.rsplit('/').next().unwrap() {
            "variant_tool_profile_sha256" => drop(summary.unwrap()),
            field => {
                assert!(summary.unwrap_err().to_string().ends_with(&format!("differ in {field}")))
            }
        }
    }
}

#[test]
fn a_missing_value_enters_no_statistic_and_a_mean_is_exactly_rounded() {
    let mut records = Vec::new();
    for (n, cost) in ["1e16", "1", "null", "1", "0"].iter().enumerate() {
        for (arm, record) in pair().iter().enumerate() {
            let cost = if arm == 0 { "0" } else { cost };
            let ids = format!("/run_id=r{n}.{arm} /case_pair_id=p{} /case_order={}", 9 - n, n + 1);
            records.push(with(record, &format!("{ids} provider_cost_usd={cost}")));
        }
    }
    let summary = summarize(&records).unwrap();
    assert_eq!(
        summary["variants"]["codebase_memory_assisted"]["metrics"]["provider_cost_usd"],
        json!({
            "available_count": 4, "missing_count": 1, "missing_reasons": {"lost": 1},
            "sum": 1e16, "mean": 2_500_000_000_000_000.5, "median": 1.0, "minimum": 0.0, "maximum": 1e16,
        })
    );
    assert_eq!(summary["paired_differences"]["provider_cost_usd"]["missing_pair_count"], 1);
}

#[test]
fn the_input_hash_covers_floats_as_python_prints_them_however_the_file_was_saved() {
    let [baseline, mut graph] = pair();
    graph["metrics"]["provider_cost_usd"]["value"] = json!("COST");
    let [baseline, graph] = [baseline, graph].map(|mut record| {
        record.sort_all_objects();
        record.to_string()
    });
    for (written, canonical) in [
        ("5", "5"),
        ("5.00", "5.0"),
        ("0.0001", "0.0001"),
        ("0.00001", "1e-05"),
        ("1.5E-100", "1.5e-100"),
        ("1e15", "1000000000000000.0"),
        ("1e16", "1e+16"),
        ("1000000000000000.25", "1000000000000000.2"),
        ("2.98023223876953125e-8", "2.9802322387695312e-08"),
    ] {
        let saved = format!("\u{feff}{}\r\n", graph.replace("\"COST\"", written));
        let runs = [&baseline, &saved].map(|text| Run::parse(text.as_bytes()).unwrap());
        let expected = format!("{}\n{baseline}", graph.replace("\"COST\"", canonical));
        let summary = json!(Summary::new(&runs, "").unwrap());
        assert_eq!(
            summary["input_record_set_sha256"],
            json!(Digest::of(expected.as_bytes())),
            "{written}"
        );
    }
}
