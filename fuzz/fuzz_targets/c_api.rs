//! Calls the C library with good and bad arguments. `ffi/driver.c` makes the calls.

#![no_main]

use workticket_ffi_linked as _;

unsafe extern "C" {
    fn drive(bytes: *const u8, length: usize);
}

// SAFETY: it reads just those bytes.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| unsafe { drive(bytes.as_ptr(), bytes.len()) });
