//! What can go wrong, sorted by what the caller can do about it.

use std::io;
use std::path::{Path, PathBuf};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why an operation did nothing. A bad verdict on a provider is a [`Report`](crate::Report), not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A receipt, run record or argument breaks a rule of the format.
    #[error("{0}")]
    Invalid(String),
    /// The task's state, or its provider's, does not allow this now.
    #[error("{0}")]
    Blocked(String),
    /// The task's stored history is not what was written.
    #[error("{0}")]
    Damaged(String),
    /// The ticket is not a live one for this task in the right role.
    #[error("{code}: {need}")]
    Refused {
        /// The gate's reason code.
        code: workticket_host::Code,
        /// The ticket that would have passed.
        need: String,
    },
    /// The gate is closed, or its record is full.
    #[error(transparent)]
    Gate(#[from] workticket_host::Error),
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The operating system's reason.
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    /// Names the file that a format error is about.
    pub(crate) fn in_file(path: &Path) -> impl FnOnce(Self) -> Self {
        move |error| match error {
            Self::Invalid(cause) => Self::Invalid(format!("{}: {cause}", path.display())),
            other => other,
        }
    }
}

/// Returns `Error::$variant`, with the formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $variant:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::$variant(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
