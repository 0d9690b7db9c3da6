//! Tickets as text, for work outside the process.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use workticket_host::Seal;

use crate::handles::{call, with, wt_gate};
use crate::pointers::{cleared, slice};
use crate::result::{boundary, wt_result};
use crate::text::wt_text;
use crate::tickets::wt_ticket;

/// The bytes in every seal, with its NUL.
pub const WT_SEAL_SIZE: usize = 53;
const _: () = assert!(WT_SEAL_SIZE == Seal::LEN + 1);

/// ASCII text, ending with a NUL, that stands for a ticket until it ends. It is as secret as the ticket.
#[repr(C)]
pub struct wt_seal {
    text: [c_char; WT_SEAL_SIZE],
}

/// Seals a ticket for `audience`, the name that wt_unseal() must be given.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn wt_ticket_seal(
    gate: wt_gate,
    ticket: wt_ticket,
    audience: wt_text,
    seal: Option<&mut MaybeUninit<wt_seal>>,
) -> wt_result {
    boundary(|| {
        let seal = cleared(seal, wt_seal { text: [0; _] }, "seal")?;
        let audience = audience.required("audience")?;
        let sealed = with(gate, |gate| Ok(gate.raw().seal(ticket.into(), audience)?))?;
        for (place, byte) in seal.text.iter_mut().zip(sealed.as_str().bytes()) {
            *place = byte as c_char;
        }
        Ok(())
    })
}

/// The live ticket behind the `length` bytes at `seal`. Anything altered or foreign is
/// WT_TICKET_UNKNOWN. It is the ticket itself, so leave closing it to whoever sealed it.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn wt_unseal(
    gate: wt_gate,
    seal: *const c_char,
    length: usize,
    audience: wt_text,
    ticket: Option<&mut MaybeUninit<wt_ticket>>,
) -> wt_result {
    boundary(|| {
        let ticket = cleared(ticket, wt_ticket::default(), "ticket")?;
        // SAFETY: the header's rule on pointers.
        let seal = unsafe { slice(seal.cast(), length, "seal") }?;
        let audience = audience.required("audience")?;
        *ticket = with(gate, |gate| Ok(gate.raw().unseal(seal, audience)?.ticket))?.into();
        Ok(())
    })
}

/// Replaces the key, which voids every seal made so far. The tickets live on.
#[unsafe(no_mangle)]
pub extern "C" fn wt_rotate_seal_key(gate: wt_gate) -> wt_result {
    call(gate, |gate| Ok(gate.rotate_seal_key()?))
}
