//! Comparing files with their records, by size and by the SHA-256 of every byte.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, iter, mem, thread};

use sha2::{Digest as _, Sha256};

use super::{Opener, cores, join};
use crate::Digest;
use crate::receipt::Recorded;
use crate::report::{Code, Finding};

/// Takes most source files in one read, and stays in the CPU's cache for the hash.
const BUFFER_BYTES: usize = 128 << 10;
/// SHA-256's.
const BLOCK_BYTES: usize = 64;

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
        let starts = iter::repeat_with(|| next.fetch_add(run, Ordering::Relaxed));
        let runs = starts.take_while(|start| *start < files.len());
        compare_in_pairs(root, runs.flat_map(|start| (start..).zip(&files[start..]).take(run)))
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

/// Each step of a hash waits for the one before it, which leaves a core room for a second. So two
/// lanes take turns, block by block, and whichever runs out first gets the next file.
fn compare_in_pairs<'a, P: AsRef<Path> + 'a>(
    root: &Path,
    files: impl Iterator<Item = (usize, &'a Recorded<P>)>,
) -> Vec<(usize, Finding)> {
    let (mut free, mut busy) = (&mut (0, Lane::new()), &mut (0, Lane::new()));
    let (mut opener, mut findings) = (Opener::default(), Vec::new());
    for (n, file) in files {
        free.0 = n;
        free.1.start(&mut opener, root, file.path.as_ref(), file);
        free.1.hash_beside(&mut busy.1);
        if busy.1.unhashed.len() < BLOCK_BYTES {
            mem::swap(&mut free, &mut busy);
        }
        findings.extend(free.1.finish().map(|finding| (free.0, finding)));
    }
    findings.extend(busy.1.finish().map(|finding| (busy.0, finding)));
    findings
}

/// Compares one file at a time, and keeps its buffer for the next.
pub(crate) struct Lane {
    path: PathBuf,
    /// From `start` to `finish`: the digest to expect, or what is already known to be wrong.
    expected: Option<Result<Digest, Finding>>,
    hasher: Sha256,
    buffer: Vec<u8>,
    unhashed: Range<usize>,
}

impl Lane {
    pub(crate) fn new() -> Self {
        Self {
            path: PathBuf::new(),
            expected: None,
            hasher: Sha256::new(),
            buffer: vec![0; BUFFER_BYTES],
            unhashed: 0..0,
        }
    }

    /// Compares the file at the absolute `path` with its record.
    pub(crate) fn compare<P>(&mut self, path: &Path, recorded: &Recorded<P>) -> Option<Finding> {
        self.start(&mut Opener::default(), Path::new(""), path, recorded);
        self.finish()
    }

    fn start<P>(&mut self, opener: &mut Opener, root: &Path, path: &Path, recorded: &Recorded<P>) {
        root.clone_into(&mut self.path);
        self.path.push(path);
        let expected = recorded.size_bytes;
        self.expected = Some(match self.read(opener, expected) {
            Ok(size) if size == expected => Ok(recorded.sha256),
            Ok(size) => Err(self.finding(
                Code::Mismatch,
                format_args!("has {size} bytes, and the receipt says {expected}"),
            )),
            Err(cause) => Err(self.finding(Code::Unavailable, cause)),
        });
    }

    /// Returns the file's size. If that is `wanted`, all is hashed but the last bufferful.
    fn read(&mut self, opener: &mut Opener, wanted: u64) -> io::Result<u64> {
        let mut file = opener.open(&self.path)?;
        if file.left != wanted {
            return Ok(file.left);
        }
        let mut length = file.read(&mut self.buffer)?;
        while file.left > 0 {
            self.hasher.update(&self.buffer[..length]);
            length = file.read(&mut self.buffer)?;
        }
        self.unhashed = 0..length;
        Ok(wanted)
    }

    /// Goes on until one of the two has less than a block left.
    fn hash_beside(&mut self, other: &mut Self) {
        let ours = self.buffer[self.unhashed.clone()].as_chunks::<BLOCK_BYTES>().0;
        let theirs = other.buffer[other.unhashed.clone()].as_chunks::<BLOCK_BYTES>().0;
        for (ours, theirs) in iter::zip(ours, theirs) {
            self.hasher.update(ours);
            other.hasher.update(theirs);
        }
        let hashed = ours.len().min(theirs.len()) * BLOCK_BYTES;
        self.unhashed.start += hashed;
        other.unhashed.start += hashed;
    }

    fn finish(&mut self) -> Option<Finding> {
        let hasher = mem::take(&mut self.hasher);
        let digest =
            Digest::finish(hasher.chain_update(&self.buffer[mem::take(&mut self.unhashed)]));
        match self.expected.take()? {
            Ok(expected) if expected == digest => None,
            Ok(_) => Some(self.finding(Code::Mismatch, "its SHA-256 is not the receipt's")),
            Err(finding) => Some(finding),
        }
    }

    fn finding(&self, code: Code, problem: impl Display) -> Finding {
        Finding::new(code, format_args!("{}: {problem}", self.path.display()))
    }
}
