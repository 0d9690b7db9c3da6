//! The two verdicts on a receipt, and the findings behind them.

use std::collections::BTreeSet;
use std::fmt;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::words::words;

/// The one provider whose receipts are understood.
pub(crate) const PROVIDER: &str = "codebase-memory";

/// The evidence category of everything that a code graph says.
pub(crate) const INFERENCE: &str = "engineering_inference";

words! {
    /// How a receipt's hashes are to be recomputed. A receipt does not say, so the caller must.
    pub enum Profile {
        /// Checks the provider's files only, so freshness is always unverifiable.
        ReceiptOnly = "receipt-only",
        /// Also checks the branch, `HEAD`, git's status, every indexed file and the ignore files.
        GitV1 = "codebase-memory-git-v1",
    }
}

words! {
    /// Whether the provider is still the one that the receipt describes.
    pub enum Health {
        /// Nothing was found.
        Healthy = "healthy",
        /// Something differs, or the index was incomplete from the start.
        Degraded = "degraded",
        /// One of its files, or the project, cannot be read.
        Unavailable = "unavailable",
        /// The task is finished, so nothing was looked at.
        Historical = "historical_not_rechecked",
    }
}

words! {
    /// Whether the sources are still the ones that were indexed.
    pub enum Freshness {
        /// Everything was compared, and is the same.
        Fresh = "fresh",
        /// Everything was compared, and something differs.
        Stale = "stale",
        /// Something could not be compared.
        Unverifiable = "unverifiable",
        /// The task is finished, so nothing was looked at.
        Historical = "historical_not_rechecked",
    }
}

words! {
    /// What a [`Finding`] is about.
    #[non_exhaustive]
    pub enum Code {
        /// The receipt's index status is not `ready`.
        IndexNotReady = "index_not_ready",
        /// The indexer reported itself degraded.
        Degraded = "degraded",
        /// The indexer skipped files.
        SkippedFiles = "skipped_files",
        /// The root is no directory, or its path has a symlink or `..`.
        ProjectUnavailable = "project_unavailable",
        /// A provider or client file differs.
        ProviderIdentityMismatch = "provider_identity_mismatch",
        /// The Codex config is the recorded one, and does not disable `index_repository`.
        IndexingNotDisabled = "indexing_not_disabled",
        /// A file is missing, unreadable, not regular, linked, or changed while it was read.
        Unavailable = "unavailable",
        /// An indexed or ignore file differs.
        Mismatch = "mismatch",
        /// The root is not written in its normal form.
        RootMismatch = "root_mismatch",
        /// The profile compares no sources.
        ProfileUnverifiable = "profile_unverifiable",
        /// Git could not answer.
        GitUnavailable = "git_unavailable",
        /// Another branch, or none, is checked out.
        BranchMismatch = "branch_mismatch",
        /// `HEAD` is another commit.
        HeadMismatch = "head_mismatch",
        /// Git's status of the indexed directory differs.
        IndexedScopeStatusMismatch = "indexed_scope_status_mismatch",
        /// A global ignore file that was absent now exists.
        GlobalExcludeAppeared = "global_exclude_appeared",
        /// Diagnostic: git's status of the whole worktree differs.
        WholeWorktreeChanged = "whole_worktree_changed",
        /// Diagnostic: git tracks this path in the indexed directory, and the graph lacks it.
        TrackedFileNotIndexed = "tracked_file_not_indexed",
    }
}

/// One observation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// What it is about.
    pub code: Code,
    /// The particulars, for a person. It may quote the receipt, so escape it for a terminal.
    pub detail: String,
}

impl Finding {
    pub(crate) fn new(code: Code, detail: impl fmt::Display) -> Self {
        Self { code, detail: detail.to_string() }
    }
}

/// The result of evaluating a receipt. As JSON it also says that it never qualifies a close.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The verdict on the provider.
    pub provider_health: Health,
    /// The verdict on the sources.
    pub freshness: Freshness,
    /// The profile that was applied.
    pub freshness_profile: Profile,
    /// What decided `provider_health`.
    pub health_findings: Vec<Finding>,
    /// What decided `freshness`.
    pub freshness_findings: Vec<Finding>,
    /// Worth knowing; these decide nothing.
    pub diagnostics: Vec<Finding>,
    #[serde(flatten)]
    boundary: Boundary,
}

impl Report {
    pub(crate) fn new(
        freshness_profile: Profile,
        health_findings: Vec<Finding>,
        freshness_findings: Vec<Finding>,
        diagnostics: Vec<Finding>,
    ) -> Self {
        let any = |findings: &[Finding], codes: &[Code]| {
            findings.iter().any(|finding| codes.contains(&finding.code))
        };
        let unseen = [Code::Unavailable, Code::GitUnavailable, Code::ProfileUnverifiable];
        let no_project = any(&health_findings, &[Code::ProjectUnavailable]);
        Self {
            provider_health: match &*health_findings {
                [] => Health::Healthy,
                found if no_project || any(found, &unseen) => Health::Unavailable,
                _ => Health::Degraded,
            },
            freshness: match &*freshness_findings {
                found if no_project || any(found, &unseen) => Freshness::Unverifiable,
                [] => Freshness::Fresh,
                _ => Freshness::Stale,
            },
            freshness_profile,
            health_findings,
            freshness_findings,
            diagnostics,
            boundary: Boundary,
        }
    }

    /// The report on a finished task, whose provider is no longer looked at.
    pub(crate) fn historical(profile: Profile) -> Self {
        Self {
            provider_health: Health::Historical,
            freshness: Freshness::Historical,
            ..Self::new(profile, Vec::new(), Vec::new(), Vec::new())
        }
    }

    /// Both verdicts and the codes behind them, such as `healthy and stale (head_mismatch)`.
    pub fn verdict(&self) -> String {
        let findings = self.health_findings.iter().chain(&self.freshness_findings);
        let codes = BTreeSet::from_iter(findings.map(|finding| finding.code.as_str()));
        let verdict = format!("{} and {}", self.provider_health, self.freshness);
        match Vec::from_iter(codes).join(", ") {
            codes if codes.is_empty() => verdict,
            codes => format!("{verdict} ({codes})"),
        }
    }

    /// Whether the graph may be queried: healthy and fresh.
    pub fn is_usable(&self) -> bool {
        (self.provider_health, self.freshness) == (Health::Healthy, Freshness::Fresh)
    }
}

/// The constants on every report, record and binding. It has no fields, so nothing can change them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Boundary;

impl Serialize for Boundary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(3))?;
        map.serialize_entry("provider", PROVIDER)?;
        map.serialize_entry("query_evidence_category", INFERENCE)?;
        map.serialize_entry("close_qualifying", &false)?;
        map.end()
    }
}
