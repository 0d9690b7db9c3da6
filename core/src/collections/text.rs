//! Hashing and comparing names, which are short enough that a call to `memcmp` would dominate.

use core::hash::{BuildHasher, Hasher};

use super::HASHED;

/// A quick hash for finding text, within one of several families of keys.
#[cfg_attr(feature = "speed", inline(always))]
pub(crate) fn hash_text(family: u64, text: &[u8]) -> u32 {
    if !HASHED {
        return 0;
    }
    let mut hasher = foldhash::fast::FixedState::with_seed(family).build_hasher();
    hasher.write(text);
    let wide = hasher.finish();
    (wide ^ (wide >> 32)) as u32
}

#[cfg_attr(feature = "speed", inline(always))]
pub(crate) fn same_text(a: impl AsRef<[u8]>, b: impl AsRef<[u8]>) -> bool {
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    let (a, b) = (a.as_ref(), b.as_ref());
    match a.len() {
        _ if !cfg!(feature = "speed") => a == b,
        length if length != b.len() => false,
        4..8 => same_ends::<4>(a, b),
        8..=16 => same_ends::<8>(a, b),
        _ => a == b,
    }
}
