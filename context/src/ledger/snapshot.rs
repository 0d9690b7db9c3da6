//! Private, byte-for-byte copies, each bound to its size and SHA-256.

use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{Task, damaged, private_directory};
use crate::error::{Error, Result, ensure};
use crate::{Digest, files};

#[derive(Serialize, Deserialize)]
pub(super) struct Snapshot {
    /// Relative to the task's directory, so that a ledger can be moved.
    pub path: String,
    pub sha256: Digest,
    pub size_bytes: u64,
}

/// Reads the file that the caller reviewed, and returns its absolute path too.
pub(super) fn read_reviewed(path: &Path, sha256: Digest, limit: u64) -> Result<(PathBuf, Vec<u8>)> {
    let path = path::absolute(path).map_err(Error::io(path))?;
    let bytes = files::read_exactly(&path, limit)?;
    let same = Digest::of(&bytes) == sha256;
    ensure!(
        same,
        Invalid,
        "{} does not have the SHA-256 {sha256}; review it again",
        path.display()
    );
    Ok((path, bytes))
}

impl Task {
    /// Stores `bytes` as `results/<name>`, and never overwrites. An equal file is what a crash
    /// before `save` left behind, and is adopted.
    pub(super) fn keep(&self, name: &str, bytes: &[u8]) -> Result<Snapshot> {
        let (sha256, size_bytes) = (Digest::of(bytes), bytes.len() as u64);
        let snapshot = Snapshot { path: format!("results/{name}"), sha256, size_bytes };
        let results = self.directory.join("results");
        let path = results.join(name);
        if path.symlink_metadata().is_ok() {
            let same = self.fetch(&snapshot).is_ok();
            ensure!(same, Blocked, "{} already has other content; choose a new id", path.display());
        } else {
            private_directory(&results)
                .and_then(|()| write(&path, bytes))
                .map_err(Error::io(&path))?;
        }
        Ok(snapshot)
    }

    /// The stored bytes, if they are still the recorded ones.
    pub(super) fn fetch(&self, snapshot: &Snapshot) -> Result<Vec<u8>> {
        let path = PathBuf::from_iter(
            self.directory.components().chain(Path::new(&snapshot.path).components()),
        );
        let inside = path.parent() == Some(&self.directory.join("results"));
        match inside.then(|| files::read_exactly(&path, snapshot.size_bytes)) {
            Some(Ok(bytes))
                if bytes.len() as u64 == snapshot.size_bytes
                    && Digest::of(&bytes) == snapshot.sha256 =>
            {
                Ok(bytes)
            }
            Some(Err(cause @ Error::Io { .. })) => Err(damaged(cause)),
            _ => Err(damaged(format_args!("{} is not the recorded file", path.display()))),
        }
    }
}

/// Puts a file that only its owner can read at `path`, whole or not at all, and durably.
pub(super) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    #[cfg(unix)]
    std::fs::File::open(directory)?.sync_all()?;
    Ok(())
}
