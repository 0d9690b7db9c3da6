//! The hash chain that shows whether a written record has been changed.

use sha2::{Digest, Sha256};

/// The next link of the chain: SHA-256 of the previous link, then of each part after its length as
/// eight little-endian bytes. The link before the first is all zeros.
pub fn link(previous: &[u8; 32], parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha256::new_with_prefix(previous);
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}
