//! Importing a receipt, and checking that every imported one is intact.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sealed::{Sealed, seal};
use super::snapshot::{Snapshot, read_reviewed};
use super::{Task, damaged, new_id};
use crate::Digest;
use crate::error::{Error, Result, ensure};
use crate::json::now;
use crate::receipt::{self, Receipt};
use crate::report::{Boundary, PROVIDER, Profile};
use crate::words::{quoted, words};

/// Importing a receipt does not show who ran the indexer.
pub(super) const REFRESH_AUTHORITY: &str = "external_unverified";
pub(super) const VERDICT_AUTHORITY: &str = "none";

words! {
    /// What a provider that is not healthy and fresh does to its task.
    pub enum Requirement {
        /// A warning. Work goes on without the graph.
        Optional = "optional",
        /// An error. The task gets no new work, brief or close until the provider recovers.
        Required = "required",
    }
}

/// A receipt to import.
#[derive(Clone, Copy, Debug)]
pub struct Import<'a> {
    /// A name that is new in the task.
    pub receipt_id: &'a str,
    /// The file: regular, with one name, and reached through no symlink.
    pub receipt: &'a Path,
    /// The hash of the bytes that were reviewed.
    pub receipt_sha256: Digest,
    /// Whether the task may go on without the provider.
    pub requirement: Requirement,
    /// How the receipt is evaluated from now on.
    pub freshness_profile: Profile,
    /// The active receipt, if the task has one.
    pub supersedes_receipt_id: Option<&'a str>,
    /// The session that the task is bound to.
    pub session_id: &'a str,
}

/// The fields of a receipt's record that do not come from the receipt.
#[derive(Serialize, Deserialize)]
pub(super) struct Imported {
    pub receipt_id: String,
    pub requirement: Requirement,
    pub freshness_profile: Profile,
    pub receipt_sha256: Digest,
    supersedes_receipt_id: String,
    recorded_by_session_id: String,
    recorded_at: String,
    source_path: String,
    receipt_path: String,
    receipt_size_bytes: u64,
}

impl Task {
    /// The last receipt, since each supersedes the one before.
    pub(super) fn active(&self) -> Option<&Imported> {
        self.history.context_provider_receipts.last().map(|record| &**record)
    }

    /// Copies the receipt, and returns the record that it appends.
    pub(crate) fn import(&mut self, import: &Import) -> Result<Value> {
        self.ensure_recordable(import.session_id)?;
        let records = &self.history.context_provider_receipts;
        new_id("receipt", import.receipt_id, records.iter().map(|record| &*record.receipt_id))?;
        ensure!(
            import.requirement == Requirement::Optional
                || import.freshness_profile == Profile::GitV1,
            Invalid,
            "a required provider could never be fresh under {}; use the profile {}",
            import.freshness_profile,
            Profile::GitV1
        );
        let supersedes = import.supersedes_receipt_id.unwrap_or("");
        match self.active().map(|active| &active.receipt_id) {
            Some(active) => ensure!(
                supersedes == active,
                Blocked,
                "receipt {active} is active; name it as the receipt that this one supersedes"
            ),
            None => ensure!(
                supersedes.is_empty(),
                Blocked,
                "{self} has no receipt, so {} cannot be superseded",
                quoted(supersedes)
            ),
        }
        self.verify()?;

        let (source, bytes) =
            read_reviewed(import.receipt, import.receipt_sha256, Receipt::MAX_BYTES)?;
        let receipt = Receipt::parse(&bytes).map_err(Error::in_file(&source))?;
        let snapshot = self.keep(&file_name(import.receipt_id), &bytes)?;
        let imported = Imported {
            receipt_id: import.receipt_id.to_owned(),
            requirement: import.requirement,
            freshness_profile: import.freshness_profile,
            receipt_sha256: snapshot.sha256,
            supersedes_receipt_id: supersedes.to_owned(),
            recorded_by_session_id: import.session_id.to_owned(),
            recorded_at: now(),
            source_path: source.display().to_string(),
            receipt_path: snapshot.path,
            receipt_size_bytes: snapshot.size_bytes,
        };
        let json = record(&imported, &receipt);
        self.history.context_provider_receipts.push(Sealed::new(imported, json.clone()));
        Ok(json)
    }

    /// Checks every receipt against its record and its predecessor, and returns the active one.
    pub(super) fn verify_receipts(&self) -> Result<Option<Receipt>> {
        let (mut ids, mut previous, mut active) = (HashSet::new(), "", None);
        for stored in &self.history.context_provider_receipts {
            let broken =
                |problem| damaged(format_args!("receipt {} {problem}", quoted(&stored.receipt_id)));
            if !ids.insert(&stored.receipt_id) || stored.supersedes_receipt_id != previous {
                return Err(broken("does not follow the one before it"));
            }
            let bytes = self.fetch(&Snapshot {
                path: stored.receipt_path.clone(),
                sha256: stored.receipt_sha256,
                size_bytes: stored.receipt_size_bytes,
            })?;
            let receipt = Receipt::parse(&bytes).map_err(damaged)?;
            let in_place = stored.receipt_path.strip_prefix("results/")
                == Some(&file_name(&stored.receipt_id));
            if !in_place || record(stored, &receipt) != *stored.json() {
                return Err(broken("disagrees with its record"));
            }
            (previous, active) = (&stored.receipt_id, Some(receipt));
        }
        Ok(active)
    }
}

fn file_name(id: &str) -> String {
    format!("{PROVIDER}-receipt-{id}.json")
}

fn record(imported: &Imported, receipt: &Receipt) -> Value {
    #[derive(Serialize)]
    struct Record<'a> {
        #[serde(flatten)]
        imported: &'a Imported,
        #[serde(flatten)]
        boundary: Boundary,
        #[serde(flatten)]
        copied: Value,
    }

    let (project, index) = (&receipt.project, &receipt.index);
    let copied = serde_json::json!({
        "integrity_version": 1,
        "record_version": 1,
        "receipt_schema": receipt::SCHEMA,
        "project_name": project.name,
        "project_root": project.root_as_written,
        "branch": project.branch,
        "head_sha": project.head,
        "indexed_scope": project.scope,
        "source_set_id": receipt.source_set_id,
        "tool_version": receipt::TOOL_VERSION,
        "tool_binary_sha256": receipt.binary.sha256,
        "graph_artifact_sha256": index.artifact.sha256,
        "store_db_sha256": index.store_db.sha256,
        "indexed_file_count": receipt.sources.len(),
        "nodes": index.nodes,
        "edges": index.edges,
        "skipped_count": index.skipped,
        "degraded": index.degraded,
        "provider_health_evidence_category": "system_evidence",
        "technical_verdict_authority": VERDICT_AUTHORITY,
        "refresh_authority": REFRESH_AUTHORITY,
    });
    seal(&Record { imported, boundary: Boundary, copied })
}
