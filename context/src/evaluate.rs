//! Comparing a receipt with the provider and the worktree as they are now.

use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use crate::codex;
use crate::files::{self, Lane};
use crate::git::Git;
use crate::receipt::Receipt;
use crate::report::{Code, Finding, Profile, Report};
use crate::words::quoted;

impl Receipt {
    /// Hashes every byte of every file that `profile` covers, on all cores, and asks git about the
    /// worktree. It writes nothing and never starts the provider.
    pub fn evaluate(&self, profile: Profile) -> Report {
        let root = &self.project.root;
        let mut freshness = Vec::from_iter(self.root_finding());
        if let Err(cause) = files::plain_directory(root, Path::new("")) {
            let detail = format_args!("{}: {cause}", root.display());
            let health = vec![Finding::new(Code::ProjectUnavailable, detail)];
            return Report::new(profile, health, freshness, Vec::new());
        }
        if profile == Profile::ReceiptOnly {
            let detail = format_args!("only the profile {} compares sources", Profile::GitV1);
            freshness.push(Finding::new(Code::ProfileUnverifiable, detail));
            return Report::new(profile, self.health_findings(), freshness, Vec::new());
        }

        let (health, (git, ignores), sources) = thread::scope(|scope| {
            let health = scope.spawn(|| self.health_findings());
            let repository = scope.spawn(|| {
                let git = Git::open(root);
                let ignores = self.ignore_findings(git.as_ref().ok());
                (git.and_then(|git| self.git_findings(&git)), ignores)
            });
            let sources = files::compare_all(root, &self.sources);
            (files::join(health), files::join(repository), sources)
        });
        let (git, diagnostics) =
            git.unwrap_or_else(|why| (vec![Finding::new(Code::GitUnavailable, why)], Vec::new()));
        freshness.extend([git, sources, ignores].into_iter().flatten());
        Report::new(profile, health, freshness, diagnostics)
    }

    fn root_finding(&self) -> Option<Finding> {
        let normal = PathBuf::from_iter(self.project.root.components());
        let detail = format_args!("project.root should be written {}", normal.display());
        (normal.as_os_str() != &*self.project.root_as_written)
            .then(|| Finding::new(Code::RootMismatch, detail))
    }

    fn health_findings(&self) -> Vec<Finding> {
        let index = &self.index;
        let mut findings = Vec::new();
        if index.status != "ready" {
            let detail = format_args!("the index's status is {}", quoted(&index.status));
            findings.push(Finding::new(Code::IndexNotReady, detail));
        }
        if index.degraded {
            findings.push(Finding::new(Code::Degraded, "the indexer reported itself degraded"));
        }
        if index.skipped > 0 {
            let detail = format_args!("the indexer skipped {} file(s)", index.skipped);
            findings.push(Finding::new(Code::SkippedFiles, detail));
        }

        let mut lane = Lane::new();
        for file in [&self.binary, &index.artifact, &index.store_db, &index.config_db] {
            findings.extend(lane.compare(&file.path, file));
        }
        let codex = lane.compare(&self.codex.path, &self.codex);
        findings.extend(codex.or_else(|| codex::check(self)));
        findings.extend(lane.compare(&self.claude.path, &self.claude));
        for finding in findings.iter_mut().filter(|finding| finding.code == Code::Mismatch) {
            finding.code = Code::ProviderIdentityMismatch;
        }
        findings
    }

    /// The freshness findings, and the diagnostics.
    fn git_findings(&self, git: &Git) -> Result<(Vec<Finding>, Vec<Finding>), String> {
        let project = &self.project;
        let (branch, head) = (git.branch()?, git.head()?);
        let (scoped, whole) = git.status(&project.scope, project.scope_status)?;

        let (mut findings, mut diagnostics) = (Vec::new(), Vec::new());
        if branch != project.branch {
            let now = if branch.is_empty() { "no branch".to_owned() } else { quoted(&branch) };
            let detail = format_args!("on {now}, indexed on {}", quoted(&project.branch));
            findings.push(Finding::new(Code::BranchMismatch, detail));
        }
        if head != project.head {
            let detail = format_args!("at {head}, indexed at {}", project.head);
            findings.push(Finding::new(Code::HeadMismatch, detail));
        }
        if scoped != project.scope_status {
            let detail = format_args!("git's status of {} has changed", quoted(&project.scope));
            findings.push(Finding::new(Code::IndexedScopeStatusMismatch, detail));
        }
        if whole != project.worktree_status {
            let detail = "git's status of the whole worktree has changed";
            diagnostics.push(Finding::new(Code::WholeWorktreeChanged, detail));
        }

        // Both lists are in byte order, so one pass finds what the manifest lacks.
        let mut indexed = self.sources.iter().map(|file| file.path.as_bytes()).peekable();
        for path in git.tracked(&project.scope) {
            while indexed.next_if(|indexed| *indexed < path).is_some() {}
            if indexed.peek() != Some(&path) {
                let path = String::from_utf8_lossy(path);
                diagnostics.push(Finding::new(Code::TrackedFileNotIndexed, path));
            }
        }
        diagnostics.dedup();
        Ok((findings, diagnostics))
    }

    fn ignore_findings(&self, git: Option<&Git>) -> Vec<Finding> {
        let (discovery, mut lane, mut findings) = (&self.discovery, Lane::new(), Vec::new());
        for file in &discovery.files {
            let path = match (git, file.path.strip_prefix(".git/")) {
                (Some(git), Some(inside)) => git.common_dir.join(inside),
                _ => self.project.root.join(&file.path),
            };
            findings.extend(lane.compare(&path, file));
        }
        for file in &discovery.global_present {
            findings.extend(lane.compare(&file.path, file));
        }
        for path in &discovery.global_absent {
            use io::ErrorKind::{NotADirectory, NotFound};
            let (code, problem) = match fs::symlink_metadata(path) {
                Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => continue,
                Err(cause) => (Code::Unavailable, cause.to_string()),
                Ok(_) => (Code::GlobalExcludeAppeared, "was absent when indexed".to_owned()),
            };
            findings.push(Finding::new(code, format_args!("{}: {problem}", path.display())));
        }
        findings
    }
}
