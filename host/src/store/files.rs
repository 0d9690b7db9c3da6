//! Noticing that a store's files were moved, removed or replaced under their owner. SQLite would go
//! on writing to a file that has lost its name, and a new lock file would let in a second owner.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use super::error::Fault;
use super::{StoreErrorKind, database, locks};

type Identity = (u64, u64);

/// The files that an owner has open.
pub(super) struct OpenFiles(Vec<(PathBuf, Identity)>);

impl OpenFiles {
    pub(super) fn note(directory: &Path) -> Result<Self, Fault> {
        let paths = [database::FILE, database::LOG, locks::FILE].map(|name| directory.join(name));
        let noted = paths.into_iter().map(|path| Ok((path.clone(), identity(&path.metadata()?))));
        Ok(Self(noted.collect::<io::Result<_>>()?))
    }

    pub(super) fn require_in_place(&self) -> Result<(), Fault> {
        for (path, noted) in &self.0 {
            match path.metadata() {
                Ok(file) if identity(&file) == *noted => {}
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => {
                    let name = path.file_name().unwrap_or_default().display();
                    let message = format!(
                        "{name} was moved, removed or replaced while in use; put it back, or restart"
                    );
                    return Err(Fault(StoreErrorKind::Missing, message));
                }
            }
        }
        Ok(())
    }
}

#[cfg(unix)]
fn identity(file: &Metadata) -> Identity {
    use std::os::unix::fs::MetadataExt;
    (file.dev(), file.ino())
}

/// Windows lets nobody replace a file that SQLite has open.
#[cfg(not(unix))]
fn identity(_: &Metadata) -> Identity {
    (0, 0)
}
