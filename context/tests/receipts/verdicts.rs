use std::fs;

use serde_json::{Value, json};
use workticket_context::{Code, Digest, Profile};

use crate::fixture::{Fixture, codes, data, pointers};

#[test]
fn all_38_drifts_get_the_verdicts_and_findings_that_aoi_gives() {
    let table = fs::read_to_string(data("context-findings.csv")).unwrap();
    let rows = Vec::from_iter(table.lines().skip(1));
    assert_eq!(rows.len(), 38);
    for row in rows {
        let drift = row.split(',').next().unwrap();
        // Windows makes a symlink only for the privileged.
        if cfg!(windows) && drift.contains("symlink") {
            continue;
        }
        let mut report = Fixture::drifted(drift).evaluate();
        report.diagnostics.retain(|finding| finding.code != Code::TrackedFileNotIndexed);
        let found = [
            drift,
            report.provider_health.as_str(),
            report.freshness.as_str(),
            &codes(&report.health_findings),
            &codes(&report.freshness_findings),
            &codes(&report.diagnostics),
        ];
        assert_eq!(found.join(","), row);
    }
}

#[test]
fn a_report_says_that_it_is_no_proof_and_lists_tracked_files_that_the_graph_lacks() {
    assert_eq!(
        json!(Fixture::new().evaluate()),
        json!({
            "provider": "codebase-memory",
            "provider_health": "healthy",
            "freshness": "fresh",
            "freshness_profile": "codebase-memory-git-v1",
            "health_findings": [],
            "freshness_findings": [],
            "diagnostics": [{"code": "tracked_file_not_indexed", "detail": "src/NOTES.txt"}],
            "query_evidence_category": "engineering_inference",
            "close_qualifying": false,
        })
    );
}

#[test]
fn receipt_only_checks_the_provider_and_never_the_sources() {
    let verdict = |drift| Fixture::drifted(drift).parse().evaluate(Profile::ReceiptOnly).verdict();
    assert_eq!(verdict("edit-indexed"), "healthy and unverifiable (profile_unverifiable)");
    assert_eq!(
        verdict("binary-changed"),
        "degraded and unverifiable (profile_unverifiable, provider_identity_mismatch)"
    );
}

#[test]
fn upper_case_digests_match() {
    let mut fixture = Fixture::new();
    for pointer in pointers(&fixture.receipt, "") {
        if ["sha256", "head_sha", "source_set_id"].iter().any(|end| pointer.ends_with(end)) {
            let digest = fixture.receipt.pointer_mut(&pointer).unwrap();
            *digest = Value::from(digest.as_str().unwrap().to_uppercase());
        }
    }
    assert_eq!(fixture.evaluate().verdict(), "healthy and fresh");
}

#[test]
fn a_root_that_is_not_in_normal_form_is_stale() {
    let mut fixture = Fixture::new();
    fixture.move_root(json!(format!("{}/./repo/", fixture.base.display())));
    assert_eq!(fixture.evaluate().verdict(), "healthy and stale (root_mismatch)");
}

#[test]
fn the_last_byte_of_a_large_file_counts() {
    let mut fixture = Fixture::new();
    let content = "x".repeat(300_000);
    fixture.put("provider/store.db", &format!("{content}a"));
    fixture.receipt["index"]["store_db"] = fixture.entry("provider/store.db").unwrap();
    assert!(fixture.evaluate().is_usable());
    fixture.put("provider/store.db", &format!("{content}b"));
    assert_eq!(fixture.evaluate().verdict(), "degraded and fresh (provider_identity_mismatch)");
}

#[test]
fn files_of_mixed_sizes_each_get_their_own_verdict() {
    const SIZES: [usize; 11] = [1, 63, 64, 0, 65, 131_072, 128, 131_073, 5000, 300_000, 4999];
    let mut fixture = Fixture::new();
    let name = |n: usize| format!("src/{n:03}.gen.py");
    let content = |n: usize| n.to_string().repeat(SIZES[n % 11])[..SIZES[n % 11]].to_owned();
    let files = Vec::from_iter((0..99).map(|n| {
        fixture.put(&format!("repo/{}", name(n)), &content(n));
        let sha256 = Digest::of(content(n).as_bytes());
        json!({"path": name(n), "sha256": sha256, "size_bytes": SIZES[n % 11]})
    }));
    fixture.receipt["source_manifest"]["files"] = json!(files);
    fixture.reseal();
    assert_eq!(fixture.evaluate().verdict(), "healthy and fresh");

    let spoiled = Vec::from_iter((0..99).step_by(2));
    for &n in &spoiled {
        let (path, mut bytes) = (fixture.base.join("repo").join(name(n)), content(n).into_bytes());
        match (n % 3, &mut bytes[..]) {
            (0, [byte, ..]) | (1, [.., byte]) => *byte = b'x',
            _ => bytes.push(b'x'),
        }
        fs::write(path, bytes).unwrap();
    }
    let findings = fixture.evaluate().freshness_findings;
    assert_eq!((findings.len(), &*codes(&findings)), (spoiled.len(), "mismatch"));
    for (finding, n) in findings.iter().zip(spoiled) {
        assert!(finding.detail.contains(&name(n)), "{finding:?}");
    }
}

#[test]
#[cfg(unix)]
fn a_fifo_or_a_symlinked_directory_is_unavailable_and_does_not_hang() {
    let fixture = Fixture::new();
    let path = |name| fixture.base.join(name);
    fs::remove_file(path("provider/store.db")).unwrap();
    assert!(
        std::process::Command::new("mkfifo")
            .arg(path("provider/store.db"))
            .status()
            .unwrap()
            .success()
    );
    fs::rename(path("repo/src/p000"), path("moved")).unwrap();
    std::os::unix::fs::symlink(path("moved"), path("repo/src/p000")).unwrap();

    let report = fixture.evaluate();
    assert!(report.health_findings[0].detail.ends_with("store.db: is not a regular file"));
    let linked =
        report.freshness_findings.iter().filter(|f| f.detail.contains("p000 is a symlink"));
    assert_eq!(linked.count(), 4);
}

#[test]
fn the_codex_config_must_really_disable_indexing() {
    const OFF: &str = "disabled_tools = ['index_repository']";
    let mut fixture = Fixture::new();
    let binary = fixture.receipt["tool"]["binary"]["path"].to_string();
    for (config, disabled) in [
        (format!("\u{feff}[mcp_servers.codebase-memory-mcp]\r\n{OFF}\r\n"), true),
        (format!("[mcp_servers.graph]\ncommand = {binary}\n{OFF}"), true),
        ("[mcp_servers.codebase_memory]\nenabled_tools = ['search_graph']".to_owned(), true),
        ("[mcp_servers.codebase-memory]\nenabled = false".to_owned(), true),
        ("[mcp_servers.codebase-memory]".to_owned(), false),
        (format!("[mcp_servers.codebase-memory]\n# {OFF}"), false),
        (format!("[mcp_servers.other]\n{OFF}"), false),
        (
            format!("[mcp_servers.codebase-memory]\n{OFF}\n[mcp_servers.b]\ncommand = {binary}"),
            false,
        ),
        (
            format!(
                "[mcp_servers.codebase-memory]\n{OFF}\n[mcp_servers.b]\nargs = ['codebase-memory-mcp']"
            ),
            false,
        ),
        ("index_repository".to_owned(), false),
    ] {
        fixture.put("clients/codex.toml", &config);
        fixture.receipt["client_configs"]["codex"] = fixture.entry("clients/codex.toml").unwrap();
        let expected = if disabled {
            "healthy and fresh"
        } else {
            "degraded and fresh (indexing_not_disabled)"
        };
        assert_eq!(fixture.evaluate().verdict(), expected, "{config}");
    }
}
