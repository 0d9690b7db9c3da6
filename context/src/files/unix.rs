//! Files opened relative to a directory's descriptor, so that the kernel walks one name for each.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::Stamp;

const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Device, inode, and the modification time's seconds and nanoseconds.
pub(super) type Identity = [i128; 4];

pub(super) struct Directory(OwnedFd);

impl Directory {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, READ | OFlags::DIRECTORY, Mode::empty())?))
    }

    pub(super) fn open_file(&self, name: &OsStr) -> io::Result<(File, Stamp)> {
        // Opening a FIFO must not wait for a writer.
        let flags = READ | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = match fs::openat(&self.0, name, flags, Mode::empty()) {
            Err(Errno::LOOP) => return Err(io::Error::other("is a symlink; give the real path")),
            other => other?,
        };
        let stamp = stamp(&fs::fstat(&file)?);
        Ok((file.into(), stamp))
    }

    pub(super) fn stamp(&self, name: &OsStr) -> io::Result<Stamp> {
        Ok(stamp(&fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }
}

#[allow(clippy::useless_conversion, reason = "the fields' widths differ between systems")]
fn stamp(stat: &Stat) -> Stamp {
    Stamp {
        regular: FileType::from_raw_mode(stat.st_mode).is_file(),
        links: stat.st_nlink.into(),
        size: stat.st_size as u64,
        identity: [
            stat.st_dev.into(),
            stat.st_ino.into(),
            stat.st_mtime.into(),
            stat.st_mtime_nsec.into(),
        ],
    }
}
