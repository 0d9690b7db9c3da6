//! Parsing a `codebase-memory-arise-receipt/v1`. Nothing here touches the files it describes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::error::{Error, Result, ensure};
use crate::json::{Field, Json, canon_of_sorted};
use crate::words::quoted;
use crate::{Digest, files};

pub(crate) const SCHEMA: &str = "codebase-memory-arise-receipt/v1";
pub(crate) const TOOL_VERSION: &str = "codebase-memory-mcp 0.9.0";
pub(crate) const INDEX_TOOL: &str = "index_repository";
const MANIFEST_SCHEMA: &str = "codebase-memory-indexed-source-manifest/v1";
const EVIDENCE_CLASS: &str =
    "system_evidence_for_provider_health; engineering_inference_for_graph_results";

const MAX_FILES: usize = 200_000;
const MAX_SOURCE_BYTES: u64 = 8 << 30;

/// What one run of the provider's indexer claims to have seen, checked for structure.
#[derive(Debug)]
pub struct Receipt {
    pub(crate) project: Project,
    pub(crate) binary: Recorded<PathBuf>,
    pub(crate) index: Index,
    pub(crate) sources: Vec<Recorded<String>>,
    pub(crate) source_set_id: Digest,
    pub(crate) discovery: Discovery,
    pub(crate) codex: Recorded<PathBuf>,
    pub(crate) claude: Recorded<PathBuf>,
}

/// A file as the receipt saw it. The fields are in canonical order.
#[derive(Debug, Serialize)]
pub(crate) struct Recorded<P> {
    pub path: P,
    pub sha256: Digest,
    pub size_bytes: u64,
}

#[derive(Debug)]
pub(crate) struct Project {
    pub name: String,
    pub root_as_written: String,
    pub root: PathBuf,
    pub branch: String,
    /// In lower case.
    pub head: String,
    pub scope: String,
    pub worktree_status: Digest,
    pub scope_status: Digest,
}

#[derive(Debug)]
pub(crate) struct Index {
    pub status: String,
    pub nodes: u64,
    pub edges: u64,
    pub skipped: u64,
    pub degraded: bool,
    pub store_db: Recorded<PathBuf>,
    pub config_db: Recorded<PathBuf>,
    pub artifact: Recorded<PathBuf>,
}

/// The ignore files that decided what was indexed.
#[derive(Debug, Default)]
pub(crate) struct Discovery {
    pub files: Vec<Recorded<String>>,
    pub global_present: Vec<Recorded<PathBuf>>,
    pub global_absent: Vec<PathBuf>,
}

impl Receipt {
    /// The largest receipt, in bytes: room for 200,000 indented entries with long paths.
    pub const MAX_BYTES: u64 = 128 << 20;

    /// Reads and parses the receipt at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read(path, Self::MAX_BYTES)?).map_err(Error::in_file(path))
    }

    /// Parses a receipt. The error names the first field that breaks a rule.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() as u64 <= Self::MAX_BYTES, Invalid, "a receipt is at most 128 MiB");
        ensure!(
            !bytes.starts_with("\u{feff}".as_bytes()),
            Invalid,
            "starts with a byte order mark (BOM), which the receipt format forbids; \
             save it as UTF-8 without one"
        );
        let json = Json::parse(bytes)?;
        let top = Field::top(&json);
        top.get("schema").constant(SCHEMA)?;
        top.get("created_at").time()?;
        top.get("evidence_class").constant(EVIDENCE_CLASS)?;

        let project = project(top.get("project"))?;
        let binary = tool(top.get("tool"))?;
        runtime(top.get("runtime"), &project)?;
        let (sources, source_set_id) = manifest(top.get("source_manifest"), &project)?;
        let index = index(top.get("index"), sources.len())?;
        let discovery = discovery(top.get("discovery_inputs"))?;
        let clients = top.get("client_configs");
        let (codex, claude) = (file(clients.get("codex"))?, file(clients.get("claude"))?);
        includes(clients.get("codex_disabled_tools"), &[INDEX_TOOL])?;
        freshness(top.get("freshness"))?;
        evidence_boundary(top.get("evidence_boundary"))?;
        Ok(Self { project, binary, index, sources, source_set_id, discovery, codex, claude })
    }
}

fn project(project: Field) -> Result<Project> {
    let head = project.get("head_sha");
    let hex = head.text()?;
    let is_hex = hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    head.require(is_hex && (40..=64).contains(&hex.len()), "be 40 to 64 hex digits")?;

    let scope = project.get("indexed_scope");
    let name = scope.rel()?;
    let literal = !name.contains(['/', '*', '?', '[', ']']) && !name.starts_with(':');
    scope.require(literal, "name one top-level directory, with no wildcard or leading colon")?;

    project.get("worktree_status_entry_count").nat()?;
    project.get("indexed_scope_status_entry_count").nat()?;
    Ok(Project {
        name: project.get("name").text()?.to_owned(),
        root_as_written: project.get("root").text()?.to_owned(),
        root: project.get("root").abs()?,
        branch: project.get("branch").text()?.to_owned(),
        head: hex.to_ascii_lowercase(),
        scope: name.to_owned(),
        worktree_status: project.get("worktree_status_sha256").parse()?,
        scope_status: project.get("indexed_scope_status_sha256").parse()?,
    })
}

fn tool(tool: Field) -> Result<Recorded<PathBuf>> {
    const RELEASE: &str = "/releases/tag/v0.9.0";
    tool.get("version").constant(TOOL_VERSION)?;
    let release = tool.get("official_release");
    release.require(release.text()?.ends_with(RELEASE), format_args!("end in {RELEASE}"))?;
    tool.get("release_archive_sha256").parse::<Digest>()?;
    file(tool.get("binary"))
}

fn runtime(runtime: Field, project: &Project) -> Result<()> {
    runtime.get("cache_dir").abs()?;
    runtime.get("allowed_root").constant(&project.root_as_written)?;
    runtime.get("memory_budget_mb").pos()?;
    runtime.get("auto_index_limit").pos()?;
    is_false(runtime.get("auto_index"))?;
    is_false(runtime.get("auto_watch"))?;
    let command = runtime.get("index_command");
    command.require(command.text()?.contains(INDEX_TOOL), format_args!("contain {INDEX_TOOL}"))
}

fn manifest(manifest: Field, project: &Project) -> Result<(Vec<Recorded<String>>, Digest)> {
    /// The fields are in canonical order.
    #[derive(Serialize)]
    struct SourceSet<'a> {
        files: &'a [Recorded<String>],
        project: &'a str,
        root: &'a str,
        schema: &'a str,
    }

    manifest.get("schema").constant(MANIFEST_SCHEMA)?;
    manifest.get("project").constant(&project.name)?;
    manifest.get("root").constant(&project.root_as_written)?;

    let list = manifest.get("files");
    let count = list.items()?.len();
    let rule = format_args!("list 1 to {MAX_FILES} files, not {count}");
    list.require((1..=MAX_FILES).contains(&count), rule)?;
    let prefix = format!("{}/", project.scope);
    let under_scope = format!("lie under {}", quoted(&prefix));
    let mut files = Vec::<Recorded<String>>::with_capacity(count);
    for item in list.items()? {
        let file = relfile(item)?;
        item.require(file.path.starts_with(&prefix), &under_scope)?;
        let ascends = files.last().is_none_or(|last| last.path < file.path);
        item.require(ascends, "sort after the path before it")?;
        files.push(file);
    }
    let total = files.iter().fold(0u64, |total, file| total.saturating_add(file.size_bytes));
    list.require(total <= MAX_SOURCE_BYTES, "total at most 8 GiB")?;

    let id = Digest::of(&canon_of_sorted(&SourceSet {
        files: &files,
        project: &project.name,
        root: &project.root_as_written,
        schema: MANIFEST_SCHEMA,
    }));
    let claimed = manifest.get("source_set_id");
    claimed.require(id == claimed.parse()?, format_args!("be the manifest's hash, {id}"))?;
    Ok((files, id))
}

fn index(index: Field, sources: usize) -> Result<Index> {
    let count = index.get("indexed_file_count");
    let rule = format_args!("be the manifest's length, {sources}");
    count.require(count.nat()? == sources as u64, rule)?;
    index.get("store_db_mtime").time()?;
    index.get("repo_artifact_mtime").time()?;
    Ok(Index {
        status: index.get("status").text()?.to_owned(),
        nodes: index.get("nodes").nat()?,
        edges: index.get("edges").nat()?,
        skipped: index.get("skipped_count_observed").nat()?,
        degraded: index.get("degraded_observed").bool()?,
        store_db: file(index.get("store_db"))?,
        config_db: file(index.get("config_db"))?,
        artifact: file(index.get("repo_artifact"))?,
    })
}

fn discovery(inputs: Field) -> Result<Discovery> {
    inputs.get("precedence_note").text()?;
    let mut discovery = Discovery::default();

    let list = inputs.get("files");
    let mut paths = HashSet::new();
    for item in list.items()? {
        let file = relfile(item)?;
        item.require(paths.insert(file.path.clone()), "not repeat a path")?;
        discovery.files.push(file);
    }
    for path in [".cbmignore", ".git/info/exclude"] {
        list.require(paths.contains(path), format_args!("include {path}"))?;
    }

    for item in inputs.get("global_excludes").items()? {
        if matches!(item.get("present").bool(), Ok(false)) {
            item.only_keys(&["path", "present"])?;
            discovery.global_absent.push(item.get("path").abs()?);
        } else {
            discovery.global_present.push(recorded(item, item.get("path").abs()?)?);
        }
    }
    Ok(discovery)
}

fn freshness(freshness: Field) -> Result<()> {
    freshness.get("detect_changes_changed_count").nat()?;
    is_false(freshness.get("detect_changes_is_authoritative_for_graph_freshness"))?;
    freshness.get("reason").text()?;
    freshness.get("worktree_status_note").text()?;
    let comparisons = freshness.get("required_comparison");
    comparisons.items()?.try_for_each(|item| item.text().map(drop))?;
    includes(
        comparisons,
        &[
            "project.head_sha",
            "project.branch",
            "project.indexed_scope_status_sha256",
            "source_manifest.source_set_id",
            "discovery_inputs.files[*].sha256",
            "tool.binary.sha256",
        ],
    )
}

fn evidence_boundary(boundary: Field) -> Result<()> {
    boundary.get("provider_health").text()?;
    let statement = boundary.get("graph_results");
    let text = statement.text()?.to_lowercase();
    ["engineering inference", "compile", "runtime", "numeric", "synthesis", "physical", "signoff"]
        .iter()
        .try_for_each(|word| statement.require(text.contains(word), format_args!("say {word:?}")))
}

fn file(file: Field) -> Result<Recorded<PathBuf>> {
    file.get("size_bytes").pos()?;
    recorded(file, file.get("path").abs()?)
}

fn relfile(file: Field) -> Result<Recorded<String>> {
    recorded(file, file.get("path").rel()?.to_owned())
}

fn recorded<P>(file: Field, path: P) -> Result<Recorded<P>> {
    let (sha256, size_bytes) = (file.get("sha256").parse()?, file.get("size_bytes").nat()?);
    Ok(Recorded { path, sha256, size_bytes })
}

fn is_false(flag: Field) -> Result<()> {
    flag.require(!flag.bool()?, "be false")
}

fn includes(list: Field, words: &[&str]) -> Result<()> {
    words.iter().try_for_each(|word| {
        list.require(list.items()?.any(|item| item.says(word)), format_args!("include {word:?}"))
    })
}
