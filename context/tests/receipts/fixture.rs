//! A repository, a provider and their receipt, made by `data/make_context_fixture.py`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde_json::{Value, json};
use tempfile::TempDir;
use workticket_context::{Digest, Finding, Profile, Receipt, Report};

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

pub struct Fixture {
    pub base: PathBuf,
    pub receipt: Value,
    _directory: TempDir,
}

impl Fixture {
    pub fn new() -> Self {
        Self::drifted("none")
    }

    pub fn drifted(drift: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let mut maker = Command::new(if cfg!(windows) { "python" } else { "python3" });
        maker.arg(data("make_context_fixture.py")).arg(directory.path());
        assert!(maker.args(["--drift", drift]).status().unwrap().success());
        let receipt: Value =
            serde_json::from_slice(&fs::read(directory.path().join("receipt.json")).unwrap())
                .unwrap();
        let base = Path::new(receipt["project"]["root"].as_str().unwrap()).parent().unwrap().into();
        Self { base, receipt, _directory: directory }
    }

    pub fn put(&self, name: &str, text: &str) {
        fs::write(self.base.join(name), text).unwrap();
    }

    /// Runs git in `directory`, with the words of `arguments`.
    pub fn git(&self, directory: &str, arguments: &str) -> Vec<u8> {
        let output = Command::new("git")
            .args(["-c", "user.name=Fixture", "-c", "user.email=fixture@example.invalid"])
            .args(["-c", "protocol.file.allow=always", "-c", "commit.gpgsign=false"])
            .args(arguments.split(' '))
            .current_dir(self.base.join(directory))
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// A receipt's entry for the file as it is now.
    pub fn entry(&self, name: &str) -> io::Result<Value> {
        let path = self.base.join(name);
        let bytes = fs::read(&path)?;
        Ok(json!({"path": path, "size_bytes": bytes.len(), "sha256": Digest::of(&bytes)}))
    }

    /// Makes the receipt describe the branch, `HEAD` and status that `directory` has now.
    pub fn describe(&mut self, directory: &str) {
        let status = "status --porcelain=v1 -z --untracked-files=all";
        let line = |arguments| {
            String::from_utf8(self.git(directory, arguments)).unwrap().trim().to_owned()
        };
        let root = json!(self.base.join(directory));
        for (key, value) in [
            ("root", root.clone()),
            ("branch", json!(line("branch --show-current"))),
            ("head_sha", json!(line("rev-parse HEAD"))),
            ("worktree_status_sha256", json!(Digest::of(&self.git(directory, status)))),
            (
                "indexed_scope_status_sha256",
                json!(Digest::of(&self.git(directory, &format!("{status} -- src")))),
            ),
        ] {
            self.receipt["project"][key] = value;
        }
        self.move_root(root);
    }

    pub fn move_root(&mut self, root: Value) {
        self.receipt["project"]["root"] = root.clone();
        self.receipt["runtime"]["allowed_root"] = root.clone();
        self.receipt["source_manifest"]["root"] = root;
        self.reseal();
    }

    /// Brings the manifest's hash and length up to date.
    pub fn reseal(&mut self) {
        let manifest = &mut self.receipt["source_manifest"];
        manifest.as_object_mut().unwrap().remove("source_set_id");
        manifest.sort_all_objects();
        manifest["source_set_id"] = json!(Digest::of(manifest.to_string().as_bytes()));
        self.receipt["index"]["indexed_file_count"] =
            json!(manifest["files"].as_array().unwrap().len());
    }

    pub fn parse(&self) -> Receipt {
        Receipt::parse(self.receipt.to_string().as_bytes()).unwrap()
    }

    pub fn evaluate(&self) -> Report {
        self.parse().evaluate(Profile::GitV1)
    }
}

/// The distinct codes in order of appearance, as the table of findings writes them.
pub fn codes(findings: &[Finding]) -> String {
    let mut codes = Vec::from_iter(findings.iter().map(|finding| finding.code.as_str()));
    codes.dedup();
    codes.join(" ")
}

/// The JSON pointer of every value in `json`, below `at`.
pub fn pointers(json: &Value, at: &str) -> Vec<String> {
    let children: Vec<_> = match json {
        Value::Object(map) => {
            map.iter().map(|(key, value)| (format!("{at}/{key}"), value)).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(n, item)| (format!("{at}/{n}"), item)).collect()
        }
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(at, child)| [pointers(child, &at), vec![at]].concat()).collect()
}

/// A copy of `json` with the value at each pointer replaced.
pub fn edited(json: &Value, edits: &[(&str, Value)]) -> Value {
    let mut json = json.clone();
    for (pointer, value) in edits {
        *json.pointer_mut(pointer).unwrap_or_else(|| panic!("no {pointer}")) = value.clone();
    }
    json
}

/// A copy of `json` without the key at `pointer`, or `None` if that is an array's item.
pub fn without(json: &Value, pointer: &str) -> Option<Value> {
    let (mut json, (parent, key)) = (json.clone(), pointer.rsplit_once('/')?);
    json.pointer_mut(parent)?.as_object_mut()?.remove(key);
    Some(json)
}
