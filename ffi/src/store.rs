//! The store: flushing it, verifying it, and its journal of outcomes.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;

use workticket_host::Error;
use workticket_host::store::Reader;

use crate::handles::{call, wt_gate};
use crate::inspect::as_json;
use crate::result::{Failure, boundary, wt_result};
use crate::text::{StringOut, wt_text};

/// Returns once everything that has happened is on the disk. With no store it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn wt_flush(gate: wt_gate) -> wt_result {
    call(gate, |gate| Ok(gate.flush()?))
}

/// Follows the whole chain of the store in `directory`, whether or not a gate owns it, and gives
/// WT_ERR_STORE_DAMAGED where it breaks. `head` gets the chain's end: keep it elsewhere, and pass it
/// as `expected` next time to show that nothing up to there was rewritten. Both are optional.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn wt_store_verify(
    directory: wt_text,
    expected: wt_text,
    head: Option<&mut MaybeUninit<*mut c_char>>,
) -> wt_result {
    boundary(|| {
        let out = head.map(|head| StringOut::new(Some(head), "head")).transpose()?;
        let expected = expected.optional("expected")?.map(str::parse).transpose()?;
        let reader = Reader::open(directory.required("directory")?).map_err(Error::from)?;
        let verdict = reader.verify(expected, |_, _| ControlFlow::Continue(()));
        let verdict = verdict.map_err(Error::from)?.expect("nothing interrupts it");
        if let Some(damage) = verdict.damage {
            return Err(Failure::new(wt_result::WT_ERR_STORE_DAMAGED, damage.message));
        }
        if let Some(out) = out {
            out.give(&verdict.head.to_string());
        }
        Ok(())
    })
}

/// Journals how a principal's work turned out, once for each `key` of that principal, and returns
/// once that is on the disk. `is_new`, which is optional, gets whether this call was the first.
#[unsafe(no_mangle)]
pub extern "C" fn wt_record_outcome(
    gate: wt_gate,
    principal: wt_text,
    success: bool,
    key: wt_text,
    is_new: Option<&mut MaybeUninit<bool>>,
) -> wt_result {
    let mut unwanted = false;
    let is_new = is_new.map_or(&mut unwanted, |is_new| is_new.write(false));
    call(gate, |gate| {
        *is_new =
            gate.record_outcome(principal.required("principal")?, success, key.required("key")?)?;
        Ok(())
    })
}

/// The journal's entries whose "seq" is above `after`, oldest first, as a JSON array.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn wt_outcomes(
    gate: wt_gate,
    after: u64,
    json: Option<&mut MaybeUninit<*mut c_char>>,
) -> wt_result {
    as_json(gate, json, |gate| gate.outcomes(after))
}
