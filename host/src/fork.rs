//! Notices a `fork`. The child has a copy of each gate whose lock may be held for ever, and whose
//! tickets no stop would reach, so it must not use them.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Differs between a process and any child that it forks after calling [`watch`].
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

#[cfg(unix)]
#[expect(unsafe_code, reason = "pthread_atfork has no safe wrapper")]
pub(crate) fn watch() -> std::io::Result<()> {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    static REGISTERED: std::sync::OnceLock<i32> = std::sync::OnceLock::new();
    // SAFETY: the handler only adds to an atomic, which is safe between fork and exec.
    match *REGISTERED.get_or_init(|| unsafe { libc::pthread_atfork(None, None, Some(in_child)) }) {
        0 => Ok(()),
        errno => Err(std::io::Error::from_raw_os_error(errno)),
    }
}

#[cfg(not(unix))]
pub(crate) fn watch() -> std::io::Result<()> {
    Ok(())
}
