//! Files opened by their full path, since Windows offers no `openat`.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::Stamp;

/// Opens a link itself, which then fails as no regular file.
const FILE_FLAG_OPEN_REPARSE_POINT: u32 = 0x0020_0000;

/// Of the last write.
pub(super) type Times = Option<u64>;

pub(super) struct Directory(PathBuf);

impl Directory {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(path.to_owned()))
    }

    pub(super) fn open_file(&self, name: &OsStr) -> io::Result<File> {
        File::options()
            .read(true)
            .custom_flags(FILE_FLAG_OPEN_REPARSE_POINT)
            .open(self.0.join(name))
    }
}

pub(super) fn stamp(file: &File) -> io::Result<Stamp> {
    let info = winapi_util::file::information(file)?;
    Ok(Stamp {
        regular: file.metadata()?.is_file(),
        links: info.number_of_links(),
        size: info.file_size(),
        times: info.last_write_time(),
    })
}
