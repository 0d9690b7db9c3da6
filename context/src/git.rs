//! Asking git about a worktree without changing it, and without running anything it configures.
//!
//! Left alone, `git status` rewrites the index and may start a file-system monitor, a hook, a
//! clean filter or a fetch, here and in every submodule. [`Git::open`] turns each of them off.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use process_control::{ChildExt, Control};

use crate::{Digest, files};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const STATUS: [&str; 4] = ["status", "--porcelain=v1", "-z", "--untracked-files=all"];

/// Like `HOME`, these only say where the user's own settings are. Other `GIT_` variables are dropped.
const KEPT_VARIABLES: [&str; 3] = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

/// The error is one line on why git could not answer.
type Answer<T> = Result<T, String>;

pub(crate) struct Git<'a> {
    root: &'a Path,
    /// Every filter driver that this repository or a submodule knows.
    filters: BTreeSet<String>,
    /// The output of `ls-files --stage -z`.
    index: Vec<u8>,
    /// Where `info/exclude` lives. In a linked worktree that is not `.git`.
    pub common_dir: PathBuf,
}

impl<'a> Git<'a> {
    pub(crate) fn open(root: &'a Path) -> Answer<Self> {
        let mut git = Self::open_alone(root)?;
        let mut submodules: Vec<_> = git.submodules()?;
        let mut seen = BTreeSet::new();
        while let Some(path) = submodules.pop() {
            if fs::canonicalize(&path).is_ok_and(|real| !seen.insert(real)) {
                continue;
            }
            let mut submodule = Git::open_alone(&path)?;
            git.filters.append(&mut submodule.filters);
            submodules.extend(submodule.submodules()?);
        }
        Ok(git)
    }

    fn open_alone(root: &'a Path) -> Answer<Self> {
        let mut git =
            Self { root, filters: BTreeSet::new(), index: Vec::new(), common_dir: PathBuf::new() };
        let place =
            git.line(&["rev-parse", "--is-inside-work-tree", "--show-prefix", "--git-common-dir"])?;
        let Some(common_dir) = place.strip_prefix("true\n\n") else {
            return Err(format!("{} is not the top of a git worktree", root.display()));
        };
        git.common_dir = root.join(common_dir);

        let keys = git.run(&["config", "--list", "--name-only", "-z"])?;
        for key in records(&keys).filter_map(|key| key.strip_prefix(b"filter.")) {
            // `-c` ends a key at its first `=`, so it could not turn such a filter off.
            let key = str::from_utf8(key).ok().filter(|key| !key.contains('='));
            let key = key.ok_or("a git filter's name has an `=` or is not UTF-8; rename it")?;
            git.filters.extend(key.rsplit_once('.').map(|(driver, _)| driver.to_owned()));
        }
        git.index = git.run(&["ls-files", "--stage", "-z"])?;
        Ok(git)
    }

    /// Empty when `HEAD` is detached.
    pub(crate) fn branch(&self) -> Answer<String> {
        self.line(&["branch", "--show-current"])
    }

    pub(crate) fn head(&self) -> Answer<String> {
        self.line(&["rev-parse", "HEAD"])
    }

    /// The digests of the status of `scope` and of the whole worktree. The scope gets a scan of
    /// its own unless the whole one already shows that it is still `expected`.
    pub(crate) fn status(&self, scope: &str, expected: Digest) -> Answer<(Digest, Digest)> {
        let whole = self.run(&STATUS)?;
        let scoped = match narrow(&whole, scope) {
            Some(narrowed) if Digest::of(&narrowed) == expected => expected,
            _ => Digest::of(&self.run(&[&STATUS[..], &["--", scope]].concat())?),
        };
        Ok((scoped, Digest::of(&whole)))
    }

    /// The tracked paths in `scope`, in byte order. One with a merge conflict repeats.
    pub(crate) fn tracked(&self, scope: &str) -> impl Iterator<Item = &[u8]> {
        records(&self.index).map(path_of).filter(move |path| is_under(scope, path))
    }

    /// The submodules that are checked out, which `git status` enters.
    fn submodules(&self) -> Answer<Vec<PathBuf>> {
        let mut found = Vec::new();
        for entry in records(&self.index).filter(|entry| entry.starts_with(b"160000 ")) {
            let path = str::from_utf8(path_of(entry)).or(Err("a submodule's path is not UTF-8"))?;
            found.extend(Some(self.root.join(path)).filter(|path| path.join(".git").exists()));
        }
        Ok(found)
    }

    fn line(&self, arguments: &[&str]) -> Answer<String> {
        let output = self.run(arguments)?;
        Ok(String::from_utf8_lossy(&output).trim_end_matches(['\r', '\n']).to_owned())
    }

    fn run(&self, arguments: &[&str]) -> Answer<Vec<u8>> {
        let name = arguments[0];
        let output = self
            .command()
            .args(arguments)
            .spawn()
            .and_then(|child| {
                child.controlled_with_output().time_limit(TIME_LIMIT).terminate_for_timeout().wait()
            })
            .map_err(|cause| format!("git could not be run: {cause}"))?
            .ok_or_else(|| format!("git {name} took over {} s", TIME_LIMIT.as_secs()))?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(format!("git {name} failed: {}", complaint.lines().next().unwrap_or("")));
        }
        Ok(output.stdout)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("git");
        for (name, _) in env::vars_os() {
            let upper = name.to_string_lossy().to_ascii_uppercase();
            if upper.starts_with("GIT_") && !KEPT_VARIABLES.contains(&&*upper) {
                command.env_remove(name);
            }
        }
        // Submodules inherit both the environment and every `-c`.
        command.envs([
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_ALLOW_PROTOCOL", ":"),
        ]);
        command.args(["-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"]);
        if files::cores() <= 4 {
            // Git's threads add work, which pays only with cores to spare from hashing.
            command.args(["-c", "core.preloadIndex=false"]);
        }
        for driver in &self.filters {
            for setting in ["clean=", "process=", "required=false"] {
                command.arg("-c").arg(format!("filter.{driver}.{setting}"));
            }
        }
        command.arg("-C").arg(self.root);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

/// The entries of a whole-worktree status that lie in `scope`. `None` if a file was added, since
/// git may then pair it with a rename's source differently when it sees the scope alone.
fn narrow(whole: &[u8], scope: &str) -> Option<Vec<u8>> {
    let mut narrowed = Vec::new();
    for entry in records(whole) {
        let (state, path) = entry.split_at_checked(3)?;
        if state.iter().any(|letter| b"ARC".contains(letter)) {
            return None;
        }
        if is_under(scope, path) {
            narrowed.extend_from_slice(entry);
            narrowed.push(0);
        }
    }
    Some(narrowed)
}

fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

/// The path in `<mode> <object> <stage>\t<path>`.
fn path_of(entry: &[u8]) -> &[u8] {
    entry.splitn(2, |byte| *byte == b'\t').last().unwrap_or(entry)
}

fn is_under(scope: &str, path: &[u8]) -> bool {
    matches!(path.strip_prefix(scope.as_bytes()), Some([] | [b'/', ..]))
}
