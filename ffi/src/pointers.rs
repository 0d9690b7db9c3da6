//! Out-parameters, and the structs that start with their size. `what` names the argument in an error.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use crate::result::Failure;

/// Larger than any struct will grow, so a size past it was never set.
const MAX_SIZE: usize = 4096;

/// Signatures spell it out, as the header would otherwise show the alias.
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[cold]
pub(crate) fn is_null(what: &str) -> Failure {
    Failure::argument(format_args!("{what} is NULL"))
}

/// Sets an out-parameter to what a failed call leaves there.
#[inline]
pub(crate) fn cleared<'a, T>(out: Out<'a, T>, blank: T, what: &str) -> Result<&'a mut T, Failure> {
    Ok(out.ok_or_else(|| is_null(what))?.write(blank))
}

/// # Safety
/// `items` is null, or has `count` items behind it for `'a`.
#[inline]
pub(crate) unsafe fn slice<'a, T>(
    items: *const T,
    count: usize,
    what: &str,
) -> Result<&'a [T], Failure> {
    match count {
        0 => Ok(&[]),
        _ if items.is_null() => Err(is_null(what)),
        // SAFETY: passed on from the caller.
        _ => Ok(unsafe { std::slice::from_raw_parts(items, count) }),
    }
}

/// A struct that starts with a `size_t size`.
///
/// # Safety
/// It is `repr(C)`, all zeros are a value of it, and if C fills it in, so is any other pattern.
pub(crate) unsafe trait Growing: Copy {}

/// No struct has grown yet. One that does must go on taking its first size, and zero the rest.
#[inline]
fn require_size<T: Growing>(size: usize, what: &str) -> Result<(), Failure> {
    if (size_of::<T>()..=MAX_SIZE).contains(&size) {
        return Ok(());
    }
    Err(Failure::argument(format_args!("{what}->size is {size}; set it to the struct's sizeof")))
}

/// A struct from C. One from a later header is taken only if the fields that are new in it are
/// omitted, since ignoring one could allow more than the caller meant.
///
/// # Safety
/// `pointer` is null, or has as many bytes behind it as its first field says, for `'a`.
#[inline]
pub(crate) unsafe fn read<'a, T: Growing>(pointer: *const T, what: &str) -> Result<&'a T, Failure> {
    // SAFETY: the first field is there whatever the size.
    let size = *unsafe { pointer.cast::<usize>().as_ref() }.ok_or_else(|| is_null(what))?;
    require_size::<T>(size, what)?;
    // SAFETY: the caller vouches for `size` bytes.
    let (known, later) = unsafe {
        (&*pointer, std::slice::from_raw_parts(pointer.add(1).cast::<u8>(), size - size_of::<T>()))
    };
    if later.iter().any(|&byte| byte != 0) {
        return Err(Failure::argument(format_args!(
            "{what} sets a field that this version of the library lacks"
        )));
    }
    Ok(known)
}

/// A struct for C, zeroed but for its size until it is filled in.
pub(crate) struct Report<'a, T>(*mut T, PhantomData<&'a mut T>);

impl<T: Growing> Report<'_, T> {
    /// # Safety
    /// As for [`read`], and the bytes can be written.
    #[inline]
    pub(crate) unsafe fn optional(pointer: *mut T, what: &str) -> Result<Self, Failure> {
        // SAFETY: the first field is there whatever the size.
        if let Some(&size) = unsafe { pointer.cast::<usize>().as_ref() } {
            require_size::<T>(size, what)?;
            // SAFETY: the caller vouches for `size` bytes.
            unsafe {
                pointer
                    .cast::<usize>()
                    .add(1)
                    .cast::<u8>()
                    .write_bytes(0, size - size_of::<usize>())
            };
        }
        Ok(Self(pointer, PhantomData))
    }

    /// # Safety
    /// As for [`optional`](Self::optional).
    pub(crate) unsafe fn required(pointer: *mut T, what: &str) -> Result<Self, Failure> {
        if pointer.is_null() {
            return Err(is_null(what));
        }
        // SAFETY: passed on from the caller.
        unsafe { Self::optional(pointer, what) }
    }

    #[inline]
    pub(crate) fn fill(self, fill: impl FnOnce(&mut T)) {
        // SAFETY: it is null, or a whole `T` of zeros.
        if let Some(report) = unsafe { self.0.as_mut() } {
            fill(report);
        }
    }
}
