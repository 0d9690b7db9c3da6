use serde_json::{Value, json};
use workticket_context::{Digest, Receipt};

use crate::fixture::{Fixture, edited, pointers, without};

fn error(text: impl AsRef<[u8]>) -> String {
    Receipt::parse(text.as_ref()).unwrap_err().to_string()
}

#[test]
fn loose_json_gets_an_error_that_names_the_cause() {
    let text = Fixture::new().receipt.to_string();
    let with = |extra: &str| format!("{{{extra},{}", &text[1..]);
    Receipt::parse(with(r#""unknown": {"keys": ["are", "ignored", -1.5]}"#).as_bytes()).unwrap();
    for (bad, cause) in [
        (with(r#""schema": "x""#), r#"duplicate key "schema""#),
        (with(r#""x": {"a": 1, "\u0061": 2}"#), r#"duplicate key "a""#),
        (with(r#""x": NaN"#), "expected value at line 1 column 7"),
        (with(r#""x": -Infinity"#), "invalid number"),
        (with(r#""x": 1e999"#), "number out of range"),
        (with(r#""x": 18446744073709551616"#), "number out of range"),
        (with(&format!(r#""x": {}"#, "9".repeat(100_000))), "number out of range"),
        (with(&format!(r#""x": {}"#, "[".repeat(100_000))), "recursion limit"),
        (with(r#""x": "\ud800""#), "hex escape"),
        (with("\"x\": \"\0\""), "control character"),
        (format!("{text} {{}}"), "trailing characters"),
        (format!("\u{feff}{text}"), "byte order mark"),
        (String::new(), "EOF"),
        ("[]".to_owned(), "the document must be an object, not an array"),
    ] {
        assert!(error(&bad).contains(cause), "{cause}: {}", error(&bad));
    }
    assert!(error(b"\xff\xfe{\0}\0").contains("save it as UTF-8"));
}

#[test]
fn every_field_is_mandatory_and_typed() {
    let receipt = Fixture::new().receipt;
    // Beside a size and a hash, `present` is ignored.
    for pointer in pointers(&receipt, "").iter().filter(|at| !at.ends_with("/0/present")) {
        let section = pointer.split('/').nth(1).unwrap();
        let wrong = [json!(null), json!(-1), json!(1.0), json!(" "), json!([[]]), json!({})];
        let wrong = wrong.map(|value| edited(&receipt, &[(pointer, value)]));
        for bad in wrong.into_iter().chain(without(&receipt, pointer)) {
            assert!(error(bad.to_string()).starts_with(section), "{pointer}");
        }
    }
}

#[test]
fn each_rule_names_its_field() {
    let receipt = Fixture::new().receipt;
    let first = &receipt["source_manifest"]["files"][0];
    for (pointer, value, message) in [
        ("/schema", json!("v2"), "schema must be \"codebase-memory-arise-receipt/v1\", not \"v2\""),
        ("/project/root", json!("repo"), "project.root must be an absolute path"),
        ("/project/head_sha", json!("abc"), "must be 40 to 64 hex digits"),
        ("/project/indexed_scope", json!("src/a"), "must name one top-level directory"),
        ("/project/indexed_scope", json!("s*"), "must name one top-level directory"),
        ("/project/indexed_scope", json!(":src"), "must name one top-level directory"),
        ("/project/indexed_scope", json!(".."), "must be a relative path"),
        ("/tool/version", json!("codebase-memory-mcp 0.9.1"), "tool.version must be"),
        ("/tool/official_release", json!("v0.9.0"), "must end in /releases/tag/v0.9.0"),
        ("/tool/binary/size_bytes", json!(0), "tool.binary.size_bytes must be 1 or more"),
        ("/tool/binary/sha256", json!(format!("0x{}", "0".repeat(64))), "is not a SHA-256"),
        ("/runtime/allowed_root", json!("/"), "runtime.allowed_root must be"),
        ("/runtime/auto_watch", json!(true), "runtime.auto_watch must be false"),
        ("/runtime/index_command", json!("index"), "must contain index_repository"),
        ("/index/nodes", json!(true), "index.nodes must be an integer of 0 or more, not true"),
        ("/index/indexed_file_count", json!(4), "must be the manifest's length, 5"),
        ("/source_manifest/files", json!([]), "must list 1 to 200000 files, not 0"),
        ("/source_manifest/files/1", first.clone(), "files[1] must sort after"),
        ("/source_manifest/files/0/path", json!("src2/a"), "files[0] must lie under \"src/\""),
        ("/source_manifest/files/0/path", json!("src/../a"), "must be a relative path"),
        ("/source_manifest/files/0/path", json!("src/a\\b"), "must be a relative path"),
        ("/source_manifest/files/0/size_bytes", json!(u64::MAX), "must total at most 8 GiB"),
        ("/source_manifest/files/0/size_bytes", json!(1), "must be the manifest's hash"),
        ("/discovery_inputs/files/0/path", json!("other"), "must include .cbmignore"),
        ("/discovery_inputs/files/2/path", json!(".cbmignore"), "must not repeat a path"),
        ("/discovery_inputs/global_excludes/0/present", json!(false), "has an unknown key"),
        ("/client_configs/codex_disabled_tools", json!([]), "must include \"index_repository\""),
        ("/freshness/required_comparison/0", json!("x"), "must include \"project.head_sha\""),
        ("/evidence_boundary/graph_results", json!("Proof."), "must say \"engineering inference\""),
    ] {
        let found = error(edited(&receipt, &[(pointer, value)]).to_string());
        assert!(found.contains(message), "{pointer}: {found}");
    }
}

#[test]
fn times_are_iso_8601_with_an_offset() {
    let receipt = Fixture::new().receipt;
    let passes = |time: &str| {
        Receipt::parse(edited(&receipt, &[("/created_at", json!(time))]).to_string().as_bytes())
            .is_ok()
    };
    for time in [
        "2026-01-01T00:00:59.60+05:30",
        "20260101T000000Z",
        "2026-01-01 00:00:00-0800",
        "2026-W01-4T00:00:00Z",
        "2026W014T0000Z",
    ] {
        assert!(passes(time), "{time}");
    }
    for time in [
        "2026-01-01",
        "2026-01-01T00:00:00",
        "2026-02-30T00:00:00Z",
        "2026-12-31T23:59:60Z",
        "20261231T235960Z",
        "2026-01-01T00:00:00Z[UTC]",
    ] {
        assert!(!passes(time), "{time}");
    }
}

#[test]
fn a_manifest_may_have_200000_files_and_no_more() {
    let mut receipt = Fixture::new().receipt;
    let sha256 = Digest::of(b"");
    let entry = |n| format!(r#"{{"path":"src/é{n:06}","sha256":"{sha256}","size_bytes":0}}"#);
    let files = Vec::from_iter((0..200_000).map(entry)).join(",");
    let fill =
        |json: &Value, files: &str| json.to_string().replace("\"FILES\"", &format!("[{files}]"));

    receipt["index"]["indexed_file_count"] = json!(200_000);
    let manifest = &mut receipt["source_manifest"];
    manifest["files"] = json!("FILES");
    manifest.as_object_mut().unwrap().remove("source_set_id");
    manifest.sort_all_objects();
    manifest["source_set_id"] = json!(Digest::of(fill(manifest, &files).as_bytes()));
    Receipt::parse(fill(&receipt, &files).as_bytes()).unwrap();
    assert!(error(fill(&receipt, &"0,".repeat(200_001)[..400_001])).contains("not 200001"));
}

#[test]
fn an_oversized_file_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(Receipt::MAX_BYTES + 1).unwrap();
    let error = Receipt::read(file.path()).unwrap_err().to_string();
    assert!(error.ends_with("is over the limit of 128 MiB"), "{error}");
}
