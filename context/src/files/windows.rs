//! Files opened by their full path, since Windows offers no `openat`.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::Stamp;

/// Opens a link itself, which then fails as no regular file.
const FILE_FLAG_OPEN_REPARSE_POINT: u32 = 0x0020_0000;

/// Volume, file index and last write time.
pub(super) type Identity = (u64, u64, Option<u64>);

pub(super) struct Directory(PathBuf);

impl Directory {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(path.to_owned()))
    }

    pub(super) fn open_file(&self, name: &OsStr) -> io::Result<(File, Stamp)> {
        let file = File::options()
            .read(true)
            .custom_flags(FILE_FLAG_OPEN_REPARSE_POINT)
            .open(self.0.join(name))?;
        let info = winapi_util::file::information(&file)?;
        let stamp = Stamp {
            regular: file.metadata()?.is_file(),
            links: info.number_of_links(),
            size: info.file_size(),
            identity: (info.volume_serial_number(), info.file_index(), info.last_write_time()),
        };
        Ok((file, stamp))
    }

    pub(super) fn stamp(&self, name: &OsStr) -> io::Result<Stamp> {
        self.open_file(name).map(|(_, stamp)| stamp)
    }
}
