//! Reading files whose identity matters: regular, with one name, reached through no symlink, and
//! unchanged while they are read.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::fs::{self, File};
use std::io::{self, Read};
use std::num::NonZero;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use sha2::{Digest as _, Sha256};

use crate::Digest;
use crate::error::{Error, Result, ensure};
use crate::receipt::Recorded;
use crate::report::{Code, Finding};

/// Takes most source files in one read, and stays in the CPU's cache for the hash.
const BUFFER_BYTES: usize = 128 << 10;

/// Reads a file of at most `limit` bytes, by any name.
pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let size = fs::metadata(path).map_err(Error::io(path))?.len();
    within(limit, size, path)?;
    let mut bytes = Vec::with_capacity(size as usize);
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(Error::io(path))?;
    within(limit, bytes.len() as u64, path).map(|()| bytes)
}

/// Reads a file of at most `limit` bytes under this module's rules. `path` is absolute.
pub(crate) fn read_exactly(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let size = Reader::new()
        .read(path, |size| size <= limit, |chunk| bytes.extend_from_slice(chunk))
        .map_err(Error::io(path))?;
    within(limit, size, path).map(|()| bytes)
}

fn within(limit: u64, size: u64, path: &Path) -> Result<()> {
    ensure!(size <= limit, Invalid, "{} is over the limit of {} MiB", path.display(), limit >> 20);
    Ok(())
}

/// Fails unless `path` is a directory, and neither it nor an ancestor is a symlink or `..`.
/// Ancestors of `checked` are known to be plain.
pub(crate) fn plain_directory(path: &Path, checked: &Path) -> io::Result<()> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("its path has a `..`; give the real path"));
    }
    for ancestor in path.ancestors().take_while(|ancestor| !checked.starts_with(ancestor)) {
        let metadata = fs::symlink_metadata(ancestor)?;
        if metadata.is_symlink() {
            let link = ancestor.display();
            return Err(io::Error::other(format!("{link} is a symlink; give the real path")));
        }
        if !metadata.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
    }
    Ok(())
}

/// Compares `files` on every core, and returns the findings in their order. A relative path lies
/// under `root`.
pub(crate) fn compare_all<P>(root: &Path, files: &[Recorded<P>]) -> Vec<Finding>
where
    P: AsRef<Path> + Sync,
{
    let cores = cores();
    // Neighbours share a directory, so a worker takes a run of them; short runs balance the load.
    let run = (files.len() / (cores * 8)).clamp(1, 128);
    let next = AtomicUsize::new(0);
    let work = || {
        let (mut reader, mut path, mut findings) = (Reader::new(), PathBuf::new(), Vec::new());
        loop {
            let start = next.fetch_add(run, Ordering::Relaxed);
            if start >= files.len() {
                return findings;
            }
            for (file, n) in files[start..].iter().take(run).zip(start..) {
                root.clone_into(&mut path);
                path.push(&file.path);
                findings.extend(reader.compare(&path, file).map(|finding| (n, finding)));
            }
        }
    };
    let mut findings = thread::scope(|scope| {
        let helpers: Vec<_> = (1..cores.min(files.len())).map(|_| scope.spawn(work)).collect();
        let mut findings = work();
        findings.extend(helpers.into_iter().flat_map(join));
        findings
    });
    findings.sort_unstable_by_key(|(n, _)| *n);
    findings.into_iter().map(|(_, finding)| finding).collect()
}

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

pub(crate) fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// What must hold still while a file is read. A file that is replaced loses a link.
#[derive(PartialEq)]
struct Stamp {
    regular: bool,
    links: u64,
    size: u64,
    times: os::Times,
}

/// Keeps the last directory open, so that a file beside the last costs five system calls: open,
/// stat, read, stat and close.
pub(crate) struct Reader {
    directory: Option<(PathBuf, os::Directory)>,
    buffer: Vec<u8>,
}

impl Reader {
    pub(crate) fn new() -> Self {
        Self { directory: None, buffer: vec![0; BUFFER_BYTES] }
    }

    /// Compares the file at the absolute `path` with its record.
    pub(crate) fn compare<P>(&mut self, path: &Path, recorded: &Recorded<P>) -> Option<Finding> {
        let (mut hasher, expected) = (Sha256::new(), recorded.size_bytes);
        let (code, problem) = match self.read(path, |size| size == expected, |b| hasher.update(b)) {
            Err(cause) => (Code::Unavailable, cause.to_string()),
            Ok(size) if size != expected => {
                (Code::Mismatch, format!("has {size} bytes, and the receipt says {expected}"))
            }
            Ok(_) if Digest::finish(hasher) != recorded.sha256 => {
                (Code::Mismatch, "its SHA-256 is not the receipt's".to_owned())
            }
            Ok(_) => return None,
        };
        Some(Finding::new(code, format_args!("{}: {problem}", path.display())))
    }

    /// Returns the file's size. If that is `wanted`, every byte has gone to `sink`.
    fn read(
        &mut self,
        path: &Path,
        wanted: impl FnOnce(u64) -> bool,
        mut sink: impl FnMut(&[u8]),
    ) -> io::Result<u64> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::Error::other("is not a regular file"));
        };
        let directory = match &mut self.directory {
            Some((open, directory)) if open.as_os_str() == parent.as_os_str() => directory,
            last => {
                plain_directory(parent, last.as_ref().map_or(Path::new(""), |last| &last.0))?;
                &mut last.insert((parent.to_owned(), os::Directory::open(parent)?)).1
            }
        };
        let mut file = directory.open_file(name)?;
        let before = os::stamp(&file)?;
        if !before.regular {
            return Err(io::Error::other("is not a regular file"));
        }
        if before.links != 1 {
            return Err(io::Error::other(format!("has {} hard links, not one", before.links)));
        }
        if !wanted(before.size) {
            return Ok(before.size);
        }
        // No read probes for the end: the second stamp shows any growth.
        let mut left = before.size;
        while left > 0 {
            let chunk = &mut self.buffer[..left.min(BUFFER_BYTES as u64) as usize];
            file.read_exact(chunk)?;
            sink(chunk);
            left -= chunk.len() as u64;
        }
        if os::stamp(&file)? != before {
            return Err(io::Error::other("changed while it was read"));
        }
        Ok(before.size)
    }
}
