//! Files opened relative to a directory's descriptor, so that the kernel walks one name for each.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::Stamp;

const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Seconds and nanoseconds of the last write, and of the last change, which a rename is too.
pub(super) type Times = [i128; 4];

pub(super) struct Directory(OwnedFd);

impl Directory {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, READ | OFlags::DIRECTORY, Mode::empty())?))
    }

    pub(super) fn open_file(&self, name: &OsStr) -> io::Result<File> {
        // Opening a FIFO must not wait for a writer.
        let flags = READ | OFlags::NONBLOCK | OFlags::NOCTTY;
        match fs::openat(&self.0, name, flags, Mode::empty()) {
            Err(Errno::LOOP) => Err(io::Error::other("is a symlink; give the real path")),
            other => Ok(other?.into()),
        }
    }
}

#[allow(clippy::useless_conversion, reason = "the fields' widths differ between systems")]
pub(super) fn stamp(file: &File) -> io::Result<Stamp> {
    let stat = fs::fstat(file)?;
    Ok(Stamp {
        regular: FileType::from_raw_mode(stat.st_mode).is_file(),
        links: stat.st_nlink.into(),
        size: stat.st_size as u64,
        times: [
            stat.st_mtime.into(),
            stat.st_mtime_nsec.into(),
            stat.st_ctime.into(),
            stat.st_ctime_nsec.into(),
        ],
    })
}
