//! What an evaluation may do to a repository: read it, and nothing else.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::fixture::{Fixture, codes};

const SOURCE: &str = "src/p000/m00000.py";

/// Every file under `directory`, with its content and modification time.
fn contents(directory: &Path) -> BTreeMap<PathBuf, (Vec<u8>, SystemTime)> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let modified = path.metadata().unwrap().modified().unwrap();
        if path.is_dir() {
            found.append(&mut contents(&path));
        }
        found.insert(path.clone(), (fs::read(path).unwrap_or_default(), modified));
    }
    found
}

/// Makes git read the file again, and want to rewrite its index.
fn touch(path: PathBuf) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

#[test]
fn nothing_is_written() {
    let fixture = Fixture::new();
    touch(fixture.base.join("repo").join(SOURCE));
    let before = contents(&fixture.base);
    assert!(fixture.evaluate().is_usable());
    assert!(before == contents(&fixture.base));

    fixture.git("repo", "status");
    assert!(before != contents(&fixture.base), "git by itself would have written");
}

#[test]
fn a_linked_worktree_can_be_fresh_and_can_go_stale() {
    let mut fixture = Fixture::new();
    fixture.git("repo", "-c core.autocrlf=false worktree add -q -b side ../linked");
    fixture.put("linked/src/draft.py", "draft = 1\n");
    fixture.describe("linked");
    assert_eq!(fixture.evaluate().verdict(), "healthy and fresh");

    fixture.put("repo/.git/info/exclude", "*.tmp\n");
    assert_eq!(fixture.evaluate().verdict(), "healthy and stale (mismatch)");
}

#[test]
fn an_enclosing_repository_is_not_taken_for_the_project() {
    let fixture = Fixture::drifted("git-dir-missing");
    fixture.git(".", "init -q");
    fixture.git(".", "commit -q --allow-empty -m outer");
    assert_eq!(codes(&fixture.evaluate().freshness_findings), "git_unavailable unavailable");
}

#[test]
fn a_rename_across_the_edge_of_the_scope_is_seen_as_git_sees_it() {
    let mut fixture = Fixture::new();
    fixture.git("repo", "mv src/NOTES.txt NOTES.txt");
    assert_eq!(fixture.evaluate().verdict(), "healthy and stale (indexed_scope_status_mismatch)");
    fixture.git("repo", "mv README.md src/README.md");
    fixture.describe("repo");
    assert_eq!(fixture.evaluate().verdict(), "healthy and fresh");
}

#[test]
fn a_sibling_that_shares_the_scopes_prefix_is_outside_it() {
    let fixture = Fixture::new();
    fixture.put("repo/src2.py", "new = 1\n");
    assert_eq!(fixture.evaluate().verdict(), "healthy and fresh");
}

#[test]
#[cfg(unix)]
fn no_command_that_the_repository_or_a_submodule_configures_is_run() {
    use std::os::unix::fs::PermissionsExt;

    let mut fixture = Fixture::new();
    fixture.git(".", "clone -q repo library");
    fixture.git("repo", "submodule add -q ../library vendor");
    fixture.git("repo", "commit -q -m vendor");
    fixture.describe("repo");

    let (script, log) = (fixture.base.join("script"), fixture.base.join("log"));
    fixture.put("script", &format!("#!/bin/sh\necho \"$0 $1\" >> '{}'\ncat\n", log.display()));
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir_all(fixture.base.join("repo/.git/modules/vendor/info")).unwrap();
    fs::create_dir_all(fixture.base.join("repo/.git/hooks")).unwrap();
    fs::copy(&script, fixture.base.join("repo/.git/hooks/post-index-change")).unwrap();
    for (worktree, git_dir, driver) in
        [("repo", "repo/.git", "outer.one"), ("repo/vendor", "repo/.git/modules/vendor", "inner")]
    {
        let script = script.display();
        fixture.git(worktree, &format!("config core.fsmonitor {script}"));
        fixture.git(worktree, &format!("config filter.{driver}.clean {script}\t{driver}"));
        fixture.git(worktree, &format!("config filter.{driver}.required true"));
        fixture.put(&format!("{git_dir}/info/attributes"), &format!("*.py filter={driver}\n"));
        touch(fixture.base.join(worktree).join(SOURCE));
    }

    assert_eq!(fixture.evaluate().verdict(), "healthy and fresh");
    assert!(!log.exists());

    fixture.git("repo", "-c core.fsmonitor= status");
    let ran = fs::read_to_string(&log).unwrap();
    for command in ["outer.one", "inner", "post-index-change"] {
        assert!(ran.contains(command), "git by itself would have run {command}");
    }
}
